package kafka

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func unpackLimited(t *testing.T, batch testBatch, from int64, limited bool) []Record {
	answer := answerOf(batch)
	answer.limitExpansion = limited
	unpacked, err := unpack(answer, from, 1)
	require.NoError(t, err)
	if slices.ContainsFunc(unpacked.Records, func(record Record) bool { return record.Fault != nil }) {
		require.Less(t, unpacked.Size, 1<<20, "refused records hold no memory")
	}
	return unpacked.Records
}

func TestOnlyTheRecordsThatExpandTooFarAreRefused(t *testing.T) {
	large := make([]byte, 1<<20)
	batch := batchOf(0, []byte("sound"), large, large, large, large, large, large, []byte("sound")).compressed(t, "zstd")
	for from := range int64(7) {
		for _, record := range unpackLimited(t, batch, from, true) {
			if record.Offset%7 == 0 {
				require.Equal(t, "sound", string(record.Value))
			} else {
				requireFault(t, record, schemas.ReasonTooLarge)
			}
		}
	}
	for _, record := range unpackLimited(t, batch, 0, false) {
		require.NoError(t, record.Fault)
	}
}

func TestOrdinaryBatchesPassHoweverWellTheyCompress(t *testing.T) {
	for name := range compressions {
		for _, count := range []int{1, 2000} {
			values := slices.Repeat([][]byte{make([]byte, 2_000_000/count)}, count)
			for _, record := range unpackLimited(t, batchOf(0, values...).compressed(t, name), 0, true) {
				require.NoError(t, record.Fault, name)
			}
		}
	}
}

func TestRowsCountTowardsAValuesWeight(t *testing.T) {
	var value bytes.Buffer
	update := schemas.ClientUpdate{ClientID: "a", Variables: schemas.Model{"w": schemas.Tensor{DType: schemas.Float32, Data: make([]byte, 4)}}}
	require.NoError(t, schemas.WriteUpdates(&value, slices.Repeat([]schemas.ClientUpdate{update}, 100)...))
	require.EqualValues(t, value.Len()+1600, weigh(&Record{Value: value.Bytes()}))
	require.EqualValues(t, 4+128, weigh(&Record{Value: []byte("{}{}")}))
}
