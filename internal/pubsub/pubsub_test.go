package pubsub_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/rxlock/rxlock/internal/pubsub"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func initializeEmpty(*pubsub.Feed[int]) {}

func TestTopicIsRemovedWithItsLastReader(t *testing.T) {
	topics := pubsub.Topics[int]{MaxLag: 4}
	initializeCount := 0
	initialize := func(f *pubsub.Feed[int]) {
		initializeCount++
		f.Set(1, initializeCount)
	}
	for expected := 1; expected <= 2; expected++ {
		require.True(t, topics.IsEmpty())
		require.Nil(t, topics.Find("a"))
		_, unsubscribeFirst := topics.Subscribe("a", initialize)
		second, unsubscribeSecond := topics.Subscribe("a", initialize)
		unsubscribeFirst()
		require.Equal(t, []int{expected}, slices.Collect(second.Snapshot()))
		require.False(t, topics.IsEmpty())
		require.Equal(t, []*pubsub.Feed[int]{topics.Find("a")}, topics.All())
		unsubscribeSecond()
	}
}

func TestWaitingReadersAreWokenByTheNextItem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		topics := pubsub.Topics[int]{MaxLag: 4}
		var wokenCount atomic.Int64
		for range 200 {
			r, _ := topics.Subscribe("a", initializeEmpty)
			go func() {
				_, published, _ := r.Next()
				<-published
				items, _, _ := r.Next()
				assert.Equal(t, []int{7}, items)
				wokenCount.Add(1)
			}()
		}
		time.Sleep(time.Second)
		require.Zero(t, wokenCount.Load())
		topics.Find("a").Remove(1, 7)
		time.Sleep(10 * time.Millisecond)
		require.EqualValues(t, 200, wokenCount.Load())
	})
}

// The items are consecutive integers, so that a gap or a duplicate is detected.
func TestReadersMissNoItemUnlessLagIsReported(t *testing.T) {
	const maxLag = 10
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 0))
		topics := pubsub.Topics[int]{MaxLag: maxLag}
		readers := make([]*pubsub.Reader[int], 3)
		unsubscribeFuncs := make([]func(), 3)
		lastReadItems := make([]int, 3)
		for i := range readers {
			readers[i], unsubscribeFuncs[i] = topics.Subscribe("a", initializeEmpty)
		}
		f := topics.Find("a")
		state := map[uint64]int{}
		lastItem := 0
		lagCount := 0
		publish := func() {
			key := random.Uint64N(6)
			lastItem++
			if random.IntN(2) == 0 {
				state[key] = lastItem
				f.Set(key, lastItem)
			} else {
				delete(state, key)
				f.Remove(key, lastItem)
			}
		}
		for range 5000 {
			for range random.IntN(6) {
				publish()
			}
			i := random.IntN(len(readers))
			if random.IntN(20) == 0 {
				unsubscribeFuncs[i]()
				readers[i], unsubscribeFuncs[i] = topics.Subscribe("a", initializeEmpty)
				lastReadItems[i] = lastItem
			}
			items, published, hasLagged := readers[i].Next()
			require.Equal(t, lastReadItems[i] == lastItem, published != nil)
			for _, item := range items {
				lastReadItems[i]++
				require.Equal(t, lastReadItems[i], item)
			}
			if hasLagged {
				require.Greater(t, lastItem-lastReadItems[i], maxLag)
				snapshot := readers[i].Snapshot()
				expected := slices.Sorted(maps.Values(state))
				lastReadItems[i] = lastItem
				lagCount++
				for range 8 { // later items must not change the snapshot
					publish()
				}
				require.Equal(t, expected, slices.Collect(snapshot))
			}
		}
		require.Positive(t, lagCount)
	})
}
