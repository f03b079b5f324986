package sources_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

func idIterator(t *testing.T, seed uint64, ids ...string) sources.FederatedDataSourceIterator {
	source, err := sources.NewClientIDDataSource(ids, seed)
	require.NoError(t, err)
	require.Equal(t, "{string}@CLIENTS", source.FederatedType().String())
	return source.Iterator()
}

func drawn(t *testing.T, iterator sources.FederatedDataSourceIterator, rounds, k int) (draws []string) {
	for clients, err := range sources.Selections(t.Context(), iterator, k) {
		require.NoError(t, err)
		draws = append(draws, fmt.Sprint(clients))
		if len(draws) == rounds {
			break
		}
	}
	return draws
}

func TestSelectionsAreUniformOverOrders(t *testing.T) {
	counts := map[string]int{}
	for _, draw := range drawn(t, idIterator(t, 1, "a", "b", "c", "d"), 24_000, 3) {
		counts[draw]++
	}
	require.Len(t, counts, 4*3*2)
	for draw, count := range counts {
		require.InDelta(t, 1000, count, 130, draw)
	}
}

func TestARestoredIteratorGoesOn(t *testing.T) {
	ids := []string{"a", "b", "c", "d", "e"}
	whole := drawn(t, idIterator(t, 7, ids...), 10, 2)
	require.NotEqual(t, whole, drawn(t, idIterator(t, 8, ids...), 10, 2))

	first, second := idIterator(t, 7, ids...), idIterator(t, 7, ids...)
	require.Equal(t, whole[:4], drawn(t, first, 4, 2))
	position, err := first.MarshalBinary()
	require.NoError(t, err)
	require.ErrorContains(t, second.UnmarshalBinary(position[:len(position)-1]), "damaged")
	require.ErrorContains(t, second.UnmarshalBinary([]byte("other")), "not an iterator's position")
	require.ErrorContains(t, idIterator(t, 7, ids[1:]...).UnmarshalBinary(position), "other clients")
	require.NoError(t, second.UnmarshalBinary(position))
	require.Equal(t, whole[4:], drawn(t, second, 6, 2))
}

func TestSelectTakesFromNoneToAll(t *testing.T) {
	iterator := idIterator(t, 1, "a", "a", "b")
	all, err := iterator.Select(t.Context(), 3)
	require.NoError(t, err)
	require.ElementsMatch(t, []any{"a", "a", "b"}, all)
	require.Equal(t, []string{"[]"}, drawn(t, iterator, 1, 0))
	for _, k := range []int{-1, 4} {
		_, err := iterator.Select(t.Context(), k)
		require.ErrorContains(t, err, fmt.Sprintf("cannot select %d of 3", k))
	}
}

func TestDatasetsHaveOneElementType(t *testing.T) {
	element := schemas.TensorOf(schemas.Int32)
	source, err := sources.NewDatasetDataSource(element, [][]int{{5}}, 1)
	require.NoError(t, err)
	require.Equal(t, "{int32*}@CLIENTS", source.Iterator().FederatedType().String())
	clients, err := source.Iterator().Select(t.Context(), 1)
	require.NoError(t, err)
	require.Equal(t, schemas.ClientValues{[]any{schemas.Scalar[int32](5)}}, clients)

	_, err = sources.NewDatasetDataSource(element, [][]any{{1}, {2, "three"}}, 1)
	require.ErrorContains(t, err, "client 1: element 1: want int32")
	_, err = sources.NewDatasetDataSource[int](element, nil, 1)
	require.ErrorContains(t, err, "at least one client")
}
