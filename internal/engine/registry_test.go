package engine

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/lockflow"
)

// Between two chunks, acquisitions arrive, are granted and end, also the one at the cursor.
func TestSnapshotIsOfItsFirstInstantAndCopiesBoundedChunks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	machine := lockflow.New(lockflow.Config{UUID: "01234567-89ab-cdef-0123-456789abcdef"})
	request := lockflow.LockRequest{LockSpec: &lockflow.LockSpec{Dir: "/x"}}
	machine.Step(time.Now(), lockflow.Acquire{Request: &request}) // so that it has a position
	s := new(lockedState)
	class := s.newClass()
	var live []*acquisition
	addWaiter := func() {
		s.lastAcquisitionID++
		a := &acquisition{id: s.lastAcquisitionID, ctx: context.Background(), request: request}
		s.registry.add(a, &class.waiters, time.Time{})
		live = append(live, a)
	}
	advanceAcquisition := func(a *acquisition) {
		isGranted := a.hold == nil && random.IntN(2) == 0
		s.registry.remove(a)
		if isGranted {
			a.hold = &Hold{token: int64(a.id)}
			s.registry.add(a, &class.holders, time.Time{})
			return
		}
		live = slices.DeleteFunc(live, func(other *acquisition) bool { return other == a })
		addWaiter()
	}
	for range 8 * snapshotChunkSize {
		addWaiter()
	}

	for range 20 {
		expectedTokens := map[uint64]int64{}
		for _, a := range live {
			expectedTokens[a.id] = 0
			if a.hold != nil {
				expectedTokens[a.id] = a.hold.token
			}
		}
		s.registry.startSnapshot(nil)
		var entries []Entry
		for isComplete := false; !isComplete; {
			for range 50 {
				a := live[random.IntN(len(live))]
				if s.registry.cursor != nil && random.IntN(4) == 0 {
					a = s.registry.cursor
				}
				advanceAcquisition(a)
			}
			previousCount := len(s.registry.entries)
			entries, isComplete = s.registry.continueSnapshot()
			require.LessOrEqual(t, max(len(entries), len(s.registry.entries))-previousCount, snapshotChunkSize)
		}
		tokens := map[uint64]int64{}
		for _, entry := range entries {
			tokens[entry.ID()] = entry.Token
		}
		require.Len(t, entries, len(expectedTokens))
		require.Equal(t, expectedTokens, tokens)
	}
}
