//go:build unix

package main

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunNeedsEachFaultAndEffect(t *testing.T) {
	configs, err := selectConfigurations(listConfigurations("home"), []string{"upgrade"})
	require.NoError(t, err)
	required := configs[0].listRequiredFaults()
	assert.Subset(t, required, []string{effectFullSync, effectFuzzyRestart, effectMixedVersions, effectUpgradeComplete, blackholeSlowClient.name, killFollowerFault.name})
	var counter faultCounter
	for _, name := range required {
		require.ErrorContains(t, counter.checkCoverage(required), name)
		counter.record(name)
	}
	assert.NoError(t, counter.checkCoverage(required))
}

func TestUnknownConfigurationIsRejected(t *testing.T) {
	_, err := selectConfigurations(listConfigurations("home"), []string{"current", "20m"})
	assert.ErrorContains(t, err, `unknown configuration "20m"`)
}

func TestClockThatIsNotSlowIsDetected(t *testing.T) {
	assert.NoError(t, verifyClockRate(trueClockRate))
	// A long pause between two readings can hide the difference in one attempt.
	assert.NoError(t, waitUntil(t.Context(), "while measuring the clock", func() error {
		if verifyClockRate(trueClockRate*7/8) == nil {
			return assert.AnError
		}
		return nil
	}))
}

func TestRuntimePatchesApply(t *testing.T) {
	_, err := writeRuntimeOverlay(t.Context(), t.TempDir())
	assert.NoError(t, err)
}

func TestFuzzySnapshotIsRecognized(t *testing.T) {
	newSection := func(zxid uint64) []byte {
		return append(binary.BigEndian.AppendUint64(nil, zxid), "checksum\x00\x00\x00\x01/"...)
	}
	tree := newSection(0)
	for name, c := range map[string]struct {
		content  []byte
		expected bool
	}{
		"no transaction overlaps it": {slices.Concat(tree, newSection(0x10)), false},
		"a transaction overlaps it":  {slices.Concat(tree, newSection(0x11)), true},
		"incomplete":                 {slices.Concat(tree, newSection(0x11)[:10]), false},
		"only the tree":              {newSection(0x11), false},
	} {
		dataDirectory := t.TempDir()
		directory := filepath.Join(dataDirectory, "version-2")
		require.NoError(t, os.Mkdir(directory, 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(directory, "snapshot.f"), slices.Concat(tree, newSection(0x10)), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(directory, "snapshot.10"), c.content, 0o600))
		isFuzzy, err := isLastSnapshotFuzzy(dataDirectory)
		require.NoError(t, err, name)
		assert.Equal(t, c.expected, isFuzzy, name)
	}
}

// A fakeTree has one znode, whose Czxid each call of Exists takes from czxids. 0 means that it does not exist.
type fakeTree struct {
	children []string
	czxids   []int64
}

func (f *fakeTree) Children(string) ([]string, *zk.Stat, error) { return f.children, nil, nil }

func (f *fakeTree) Exists(string) (bool, *zk.Stat, error) {
	czxid := f.czxids[0]
	f.czxids = f.czxids[1:]
	return czxid != 0, &zk.Stat{Czxid: czxid}, nil
}

func TestUnlistedZnodeIsDetected(t *testing.T) {
	for name, c := range map[string]struct {
		tree     fakeTree
		expected error
	}{
		"listed":                     {fakeTree{[]string{"node"}, []int64{1}}, nil},
		"deleted before the check":   {fakeTree{nil, []int64{0}}, nil},
		"deleted before the listing": {fakeTree{nil, []int64{1, 0}}, nil},
		"deleted and created again":  {fakeTree{nil, []int64{1, 2}}, nil},
		"omitted":                    {fakeTree{[]string{"other"}, []int64{1, 1}}, errUnlisted},
	} {
		assert.ErrorIs(t, checkListed(&c.tree, []string{"/lock/node"}), c.expected, name)
	}
}
