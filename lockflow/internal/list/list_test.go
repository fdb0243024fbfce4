package list_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rxlock/rxlock/lockflow/internal/list"
)

type item struct {
	id      int
	element list.Element[item]
}

func newItems(count int) []*item {
	items := make([]*item, count)
	for i := range items {
		items[i] = &item{id: i}
		items[i].element.Init(items[i])
	}
	return items
}

func TestListMatchesASliceUnderRandomOperations(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	items := newItems(6)
	var l list.List[item]
	var expected []*item
	for range 2000 {
		chosen := items[random.IntN(len(items))]
		others := slices.DeleteFunc(slices.Clone(expected), func(other *item) bool { return other == chosen })
		switch operation := random.IntN(3); {
		case operation == 0:
			chosen.element.Remove()
			expected = others
		case operation == 1 && len(others) > 0:
			index := random.IntN(len(others))
			l.InsertBefore(&chosen.element, &others[index].element)
			expected = slices.Insert(others, index, chosen)
		default:
			l.PushBack(&chosen.element)
			if len(others) == len(expected) {
				expected = append(expected, chosen)
			}
		}
		require.Equal(t, len(expected), l.Len())
		require.True(t, slices.Equal(expected, slices.Collect(l.All())))
		backward := slices.Collect(l.Backward())
		slices.Reverse(backward)
		require.True(t, slices.Equal(expected, backward))
	}
}

func TestCurrentItemMayMoveToAnotherListDuringIteration(t *testing.T) {
	var source, target list.List[item]
	items := newItems(3)
	for _, added := range items {
		source.PushBack(&added.element)
	}
	for moved := range source.All() {
		target.PushBack(&moved.element)
	}
	require.Nil(t, source.First())
	require.True(t, slices.Equal(items, slices.Collect(target.All())))
}
