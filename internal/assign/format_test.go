package assign_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/assign"
)

// These values are a stored format, which members of different releases share.
const (
	storedListText = `""` + "\n" + `"a\nb"` + "\n" + `"orders/0"` + "\n" + `"\u00e9\xff"` + "\n"
	storedListHash = "68bc0f9dc31f0bd4"
	storedMember   = "host-a\x00" + `{"member":{"id":"A","identity":"host-a","data":"10.0.0.1:80","capacity":2,"delay_ms":1500}}`

	storedAssignment = "host-a\x00" + `{"assignment":{"list":"` + storedListHash + `","members":[` +
		`{"id":"A","identity":"host-a","data":"10.0.0.1:80","capacity":2,"delay_ms":1500,"state":"active"},` +
		`{"id":"B","identity":"host-b","capacity":1,"state":"absent","remaining_ms":700},` +
		`{"id":"C","identity":"host-a","capacity":1,"state":"standby","remaining_ms":9000}],"owners":"AAEAAgAAAAE="}}`
)

var (
	exampleList       = assign.NewList([]string{"orders/0", "é\xff", "", "a\nb", "orders/0"})
	exampleMember     = assign.Member{ID: "A", Identity: "host-a", Data: "10.0.0.1:80", Capacity: 2, Delay: 1500 * time.Millisecond}
	exampleAssignment = assign.Assignment{
		List: exampleList,
		Entries: []assign.Entry{
			{Member: exampleMember, State: assign.Active},
			{Member: assign.Member{ID: "B", Identity: "host-b", Capacity: 1}, State: assign.Absent, Deadline: startTime.Add(700 * time.Millisecond)},
			{Member: assign.Member{ID: "C", Identity: "host-a", Capacity: 1}, State: assign.Standby, Deadline: startTime.Add(9 * time.Second)},
		},
		Owners: []int{0, 1, assign.NoOwner, 0},
	}
)

func compressText(t testing.TB, text string) string {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err := io.WriteString(writer, text)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return compressed.String()
}

func TestStoredFormOfAList(t *testing.T) {
	require.Equal(t, storedListHash, exampleList.Hash)
	encoded, err := exampleList.Encode()
	require.NoError(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(encoded))
	require.NoError(t, err)
	text, err := io.ReadAll(reader)
	require.NoError(t, err)
	require.Equal(t, storedListText, string(text))

	decoded, err := assign.DecodeList(compressText(t, storedListText))
	require.NoError(t, err)
	require.Equal(t, exampleList, decoded)
}

func TestStoredFormOfNodeData(t *testing.T) {
	require.Equal(t, storedMember, exampleMember.Encode())
	require.Equal(t, storedAssignment, exampleAssignment.Encode("host-a", startTime))

	// A later release may add fields.
	addField := strings.NewReplacer(`"capacity"`, `"zone":"x","capacity"`).Replace
	for _, data := range []string{storedMember, addField(storedMember)} {
		member, isValid := assign.DecodeMember(data)
		require.True(t, isValid)
		require.Equal(t, exampleMember, member)
	}
	for _, data := range []string{storedAssignment, addField(storedAssignment)} {
		a, isValid := assign.DecodeAssignment(data, exampleList, startTime)
		require.True(t, isValid)
		require.Equal(t, exampleAssignment, a)
	}
}

func TestCutIdentity(t *testing.T) {
	require.Equal(t, "host-a", assign.CutIdentity("/x/%group", storedMember))
	require.Equal(t, "host-a", assign.CutIdentity("/x/%group-"+storedListHash, storedAssignment))
	require.Equal(t, "a\x00b", assign.CutIdentity("/x/%group", newMember("a\x00b", 1).Encode()))
	require.Equal(t, "foreign", assign.CutIdentity("/x/%group", "foreign"))
	require.Equal(t, storedMember, assign.CutIdentity("/x/shard", storedMember))
}

func TestInvalidDataIsRejected(t *testing.T) {
	valid := compressText(t, storedListText)
	for name, data := range map[string]string{
		"empty":           "",
		"uncompressed":    storedListText,
		"truncated":       valid[:len(valid)-1],
		"unquoted":        compressText(t, "a\n"),
		"too many shards": compressText(t, strings.Repeat("\"a\"\n", assign.MaxShardCount+1)),
	} {
		_, err := assign.DecodeList(data)
		require.Error(t, err, name)
	}
	for _, data := range []string{"", "__REVOKE__", "a\x00null", storedAssignment, newMember("", 1).Encode(), newMember("a", 0).Encode()} {
		_, isValid := assign.DecodeMember(data)
		require.False(t, isValid, "%q", data)
	}
	for old, replacement := range map[string]string{
		storedListHash: "0000000000000000",
		"AAEAAgAAAAE=": "AAEAAgAAAAQ=", // the fourth of three members
		"AAAAE=":       "AA",           // three owners for four shards
		`"capacity":2`: `"capacity":-1`,
	} {
		_, isValid := assign.DecodeAssignment(strings.Replace(storedAssignment, old, replacement, 1), exampleList, startTime)
		require.False(t, isValid, replacement)
	}
}

// checkDecoding asserts that whatever data decodes to can be updated, and stored again.
func checkDecoding(t *testing.T, data string) {
	present := []assign.Member{newMember("coordinator", 1)}
	if member, isValid := assign.DecodeMember(data); isValid {
		present = append(present, member)
	}
	list, err := assign.DecodeList(data)
	if err != nil {
		list = exampleList
	}
	previous, _ := assign.DecodeAssignment(data, list, startTime)
	next := previous.Update(startTime, list, present, standbyTimeout)
	decoded, isValid := assign.DecodeAssignment(next.Encode("coordinator", startTime), list, startTime)
	require.True(t, isValid, "%q", data)
	require.Equal(t, mapOwners(next), mapOwners(decoded), "%q", data)
}

func TestCorruptDataNeverPanics(t *testing.T) {
	t.Parallel()
	for _, valid := range []string{storedMember, storedAssignment, compressText(t, storedListText)} {
		for i := range len(valid) {
			checkDecoding(t, valid[:i])
			for _, replacement := range []string{"", "\x00", "\xff", "-", "B", "/", "9999999999999999"} {
				checkDecoding(t, valid[:i]+replacement+valid[i+1:])
			}
		}
	}
}

func FuzzDecoding(f *testing.F) {
	f.Add(storedMember)
	f.Add(storedAssignment)
	f.Add(compressText(f, storedListText))
	f.Fuzz(checkDecoding)
}
