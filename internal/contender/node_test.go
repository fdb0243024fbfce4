package contender_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/internal/contender"
)

const protected = "_c_0f8fad5b-d9cb-469f-a165-70867728950e"

var contenders = []contender.Node{
	{Name: protected + "-lock-0000000007", Sequence: 7},
	{Name: protected + "-read-lock-0000000007", Sequence: 7, Mode: contender.Shared},
	{Name: protected + "-permits12-lock-0000000007", Sequence: 7, Mode: 12},
	{Name: protected + "-unheard-of-lock-0000000007", Sequence: 7},
	{Name: protected + "-lock--000000001", Sequence: 1<<32 - 1},
	{Name: protected + "-lock--2147483648", Sequence: 1 << 31},
	{Name: "_c_0f8fad5bd9cb469fa16570867728950e-lock-2147483647", Sequence: 1<<31 - 1},
	{Name: "lock-0000000000"},
	{Name: "0f8f__lock__0000000003", Sequence: 3, Dialect: contender.Kazoo},
	{Name: "0f8f__rlock__0000000003", Sequence: 3, Mode: contender.Shared, Dialect: contender.Kazoo},
	{Name: protected + "-__READ__0000000001", Sequence: 1, Mode: contender.Shared, Dialect: contender.CuratorReadWrite},
	{Name: protected + "-__WRIT__0000000001", Sequence: 1, Dialect: contender.CuratorReadWrite},
	{Name: protected + "-latch-0000000001", Sequence: 1, Dialect: contender.CuratorLatch},
	{Name: protected + "-lease-0000000001", Sequence: 1, Dialect: contender.CuratorSemaphore},
	{Name: protected + "-permits3-lease-0000000001", Sequence: 1, Mode: 3, Dialect: contender.CuratorSemaphore},
}

var otherNames = []string{"", "0", "config", "car-lease-0000000001", ".meta", "lock-", "lock-7", "block-0000000001", "0000000001", "lock-+000000001", "lock-9999999999", "lock-00000000001", "lock--000000000", "lock--0000000001"}

func TestParse(t *testing.T) {
	for _, expected := range contenders {
		actual, ok := contender.Parse(expected.Name)
		require.True(t, ok, expected.Name)
		require.Equal(t, expected, actual)
	}
	for _, name := range otherNames {
		_, ok := contender.Parse(name)
		require.False(t, ok, name)
	}
}

// A contender's name ends in its number as the server prints it, and whatever
// stands before "-lock-" and such a number is a contender.
func FuzzParse(f *testing.F) {
	for _, c := range contenders {
		f.Add(c.Name, int32(c.Sequence))
	}
	for _, name := range otherNames {
		f.Add(name, int32(-1))
	}
	f.Fuzz(func(t *testing.T, name string, sequence int32) {
		if c, ok := contender.Parse(name); ok {
			require.True(t, strings.HasSuffix(name, fmt.Sprintf("%010d", int32(c.Sequence))))
			require.GreaterOrEqual(t, c.Mode, contender.Shared)
		}
		c, ok := contender.Parse(fmt.Sprintf("%s-lock-%010d", name, sequence))
		require.True(t, ok)
		require.Equal(t, uint32(sequence), c.Sequence)
	})
}
