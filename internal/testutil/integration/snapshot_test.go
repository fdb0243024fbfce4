package integration

import (
	"bytes"
	"encoding/binary"
	"hash/adler32"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/testutil/zkserver"
)

// withoutDigestCheck keeps a server from checking its tree against a digest.
var withoutDigestCheck = zkserver.WithConfig("digest.enabled=false")

// setSequenceCounters restarts server with the given sequence counters, by parent path.
func setSequenceCounters(t *testing.T, server *zkserver.Server, counters map[string]int32) {
	require.NoError(t, server.Restart()) // a server writes a snapshot as it starts
	server.Kill()
	files, err := filepath.Glob(filepath.Join(server.DataDir(), "version-2", "snapshot.[1-9a-f]*"))
	require.NoError(t, err)
	require.Len(t, files, 1)
	original, err := os.ReadFile(files[0])
	require.NoError(t, err)

	// A znode is serialized as its path and its data, each with a length prefix; its ACL id, two
	// zxids and two times, of 8 bytes each; its version; and its sequence counter.
	const counterAfterData = 5*8 + 4
	edited := bytes.Clone(original)
	for path, counter := range counters {
		_, node, found := bytes.Cut(edited, encodeString(path))
		require.True(t, found, "the snapshot lacks %s", path)
		binary.BigEndian.PutUint32(node[4+binary.BigEndian.Uint32(node)+counterAfterData:], uint32(counter))
	}
	// Each section ends with the checksum of all before it, and then a slash.
	for offset := range len(original) - 8 {
		if bytes.HasPrefix(original[offset+8:], encodeString("/")) &&
			binary.BigEndian.Uint64(original[offset:]) == uint64(adler32.Checksum(original[:offset])) {
			binary.BigEndian.PutUint64(edited[offset:], uint64(adler32.Checksum(edited[:offset])))
		}
	}
	require.NoError(t, os.WriteFile(files[0], edited, 0o600))
	require.NoError(t, server.Restart())
}

func encodeString(text string) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...)
}
