package kafka

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/segmentio/kafka-go/compress"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/schemas"
)

// testBatch is an encoded batch that can be edited and sealed again.
type testBatch []byte

func encoded(messages ...Message) testBatch {
	for i := range messages {
		messages[i].Timestamp = cmp.Or(messages[i].Timestamp, 1)
	}
	var out bytes.Buffer
	if _, err := recordSet(messages).WriteTo(&out); err != nil {
		panic(err)
	}
	return out.Bytes()[4:] // after the size
}

func batchOf(first int64, values ...[]byte) testBatch {
	messages := make([]Message, len(values))
	for i, value := range values {
		messages[i].Value = value
	}
	batch := encoded(messages...)
	binary.BigEndian.PutUint64(batch, uint64(first))
	return batch
}

func filled(first int64, count int) testBatch {
	return batchOf(first, slices.Repeat([][]byte{[]byte("value")}, count)...)
}

func (b testBatch) sealed() testBatch {
	binary.BigEndian.PutUint32(b[lengthAt:], uint32(len(b)-lengthEnd))
	binary.BigEndian.PutUint32(b[crcAt:], chunk.Checksum(b[attributesAt:]))
	return b
}

func (b testBatch) with(flags byte, payload []byte) testBatch {
	b = slices.Concat(b[:batchHeaderSize], payload)
	b[attributesAt+1] |= flags
	return b.sealed()
}

func (b testBatch) by(producer byte) testBatch {
	binary.BigEndian.PutUint64(b[43:], uint64(producer))
	return b.with(flagTransactional, b[batchHeaderSize:])
}

func (b testBatch) declaring(lastDelta, count int32) testBatch {
	binary.BigEndian.PutUint32(b[attributesAt+2:], uint32(lastDelta))
	binary.BigEndian.PutUint32(b[batchHeaderSize-4:], uint32(count))
	return b.sealed()
}

func marker(offset int64, producer, commit byte) testBatch {
	batch := encoded(Message{Key: []byte{0, 0, 0, commit}, Value: make([]byte, 6)})
	binary.BigEndian.PutUint64(batch, uint64(offset))
	return batch.with(flagControl, batch[batchHeaderSize:]).by(producer)
}

var compressions = map[string]byte{"gzip": 1, "xerial snappy": 2, "raw snappy": 2, "lz4": 3, "zstd": 4}

func compressed(t require.TestingT, name string, data []byte) []byte {
	if name == "raw snappy" {
		return snappy.Encode(nil, data)
	}
	var out bytes.Buffer
	writer := compress.Compression(compressions[name]).Codec().NewWriter(&out)
	_, err := writer.Write(data)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return out.Bytes()
}

func (b testBatch) compressed(t require.TestingT, name string) testBatch {
	return b.with(compressions[name], compressed(t, name, b[batchHeaderSize:]))
}

func answerOf(batches ...testBatch) *fetchAnswer {
	return &fetchAnswer{highWatermark: 1 << 40, lastStable: 1 << 40, batches: slices.Concat(batches...)}
}

func offsetsOf(batch *Batch) (offsets []int64) {
	for _, record := range batch.Records {
		offsets = append(offsets, record.Offset)
	}
	return offsets
}

func requireFault(t *testing.T, record Record, reason schemas.Reason) {
	t.Helper()
	var rejection *schemas.Rejection
	require.ErrorAs(t, record.Fault, &rejection)
	require.Equal(t, reason, rejection.Reason, rejection.Detail)
}

func TestUnpackStepsOverWhatIsNotACommittedRecord(t *testing.T) {
	empty := func(first int64) testBatch { return filled(first, 1).with(0, nil).declaring(2, 0) }
	for name, c := range map[string]struct {
		batches    []testBatch
		aborted    []abortedTransaction
		from, next int64
		want       []int64
	}{
		"records before the offset": {batches: []testBatch{filled(0, 4)}, from: 2, next: 4, want: []int64{2, 3}},
		"empty batches":             {batches: []testBatch{empty(0), empty(3), filled(6, 1), empty(7)}, next: 10, want: []int64{6}},
		"only an empty batch":       {batches: []testBatch{empty(0)}, from: 1, next: 3},
		"compaction gaps":           {batches: []testBatch{filled(5, 1).declaring(3, 1), filled(20, 1)}, next: 21, want: []int64{5, 20}},
		"a compacted tail":          {batches: []testBatch{filled(5, 1).declaring(3, 1)}, from: 6, next: 9},
		"a cut last batch":          {batches: []testBatch{filled(0, 1), filled(1, 9)[:70]}, next: 1, want: []int64{0}},
		"a cut last header":         {batches: []testBatch{filled(0, 1), filled(1, 9)[:5]}, next: 1, want: []int64{0}},
		"interleaved transactions": {
			batches: []testBatch{
				filled(0, 1).by(7), filled(1, 1).by(8), filled(2, 1), filled(3, 1).by(7), marker(4, 7, 0), marker(5, 8, 1),
				filled(6, 1).by(7), filled(7, 1).by(8), marker(8, 7, 1), marker(9, 8, 0),
			},
			aborted: []abortedTransaction{{8, 7}, {7, 0}}, next: 10, want: []int64{1, 2, 6},
		},
		"the middle of an aborted transaction": {
			batches: []testBatch{filled(5, 2).by(7), marker(7, 7, 0)}, aborted: []abortedTransaction{{7, 1}}, from: 6, next: 8,
		},
	} {
		t.Run(name, func(t *testing.T) {
			answer := answerOf(c.batches...)
			answer.aborted = c.aborted
			batch, err := unpack(answer, c.from, 1<<20)
			require.NoError(t, err)
			require.Equal(t, c.want, offsetsOf(batch))
			require.Equal(t, c.next, batch.Next)
		})
	}
}

func TestAnyFlippedBitIsCorruptOnceTheRecordsBeforeItAreRead(t *testing.T) {
	for bit := range 8 * len(filled(2, 1)) {
		if bit/8 >= lengthEnd && bit/8 < magicAt {
			continue // The leader epoch means nothing to a reader.
		}
		damaged := filled(2, 1)
		damaged[bit/8] ^= 1 << (bit % 8)
		answer := answerOf(filled(0, 2), damaged)
		answer.highWatermark = 3
		batch, err := unpack(answer, 0, 1<<20)
		require.NoError(t, err)
		require.Equal(t, []int64{0, 1}, offsetsOf(batch), "bit %d", bit)
		require.EqualValues(t, 2, batch.Next)

		answer.batches = damaged
		_, err = unpack(answer, 2, 1<<20)
		require.ErrorIs(t, err, ErrCorrupt, "bit %d", bit)
	}
}

func TestEveryCompressionGivesTheRecords(t *testing.T) {
	values := [][]byte{bytes.Repeat([]byte("ab"), 150_000), {}, []byte("last")}
	for name := range compressions {
		batch, err := unpack(answerOf(batchOf(0, values...).compressed(t, name), batchOf(3, values...).compressed(t, name)), 0, 1<<20)
		require.NoError(t, err)
		require.Len(t, batch.Records, 6, name)
		for i, record := range batch.Records {
			require.True(t, bytes.Equal(values[i%3], record.Value), name)
		}
		require.Greater(t, batch.Size, 600_000)
		batch.Release()
	}
}

func TestABatchThatAProducerBrokeHarmsOnlyItself(t *testing.T) {
	three := func() testBatch { return filled(1, 3) }
	broken := map[string]testBatch{
		"unknown codec":  three().with(7, []byte("x")),
		"garbage":        three().with(0, []byte("not records")),
		"too few":        three().declaring(2, 4),
		"too many":       three().declaring(2, 2),
		"negative count": three().declaring(2, -1),
		"offset outside": filled(1, 4).declaring(2, 4),
	}
	for name, id := range compressions {
		whole := three().compressed(t, name)
		broken["garbage as "+name] = three().with(id, []byte("\x05not compressed at all"))
		broken["cut "+name] = whole[:len(whole)-10].sealed()
	}
	for name, bad := range broken {
		t.Run(name, func(t *testing.T) {
			batch, err := unpack(answerOf(filled(0, 1), bad, filled(4, 1)), 0, 1<<20)
			require.NoError(t, err)
			require.Equal(t, []int64{0, 3, 4}, offsetsOf(batch))
			requireFault(t, batch.Records[1], schemas.ReasonMalformed)
			require.NoError(t, batch.Records[2].Fault)

			batch, err = unpack(answerOf(bad), 2, 1<<20)
			require.NoError(t, err)
			require.Equal(t, []int64{3}, offsetsOf(batch))
		})
	}
}

func TestABatchPastALimitIsTooLarge(t *testing.T) {
	t.Parallel()
	megabyte := make([]byte, 1<<20)
	oversized := map[string]testBatch{
		"records":    filled(0, 1).declaring(0, maxBatchItems+1),
		"headers":    encoded(Message{Headers: make([]Header, maxBatchItems+1)}),
		"raw snappy": filled(0, 1).with(2, binary.AppendUvarint(nil, maxBatchBytes+1)),
	}
	for _, name := range []string{"gzip", "xerial snappy", "lz4", "zstd"} {
		oversized[name] = filled(0, 1).with(compressions[name], bytes.Repeat(compressed(t, name, megabyte), maxBatchBytes>>20+1))
	}
	for name, bad := range oversized {
		t.Run(name, func(t *testing.T) {
			batch, err := unpack(answerOf(bad), 0, 1<<20)
			require.NoError(t, err)
			require.Len(t, batch.Records, 1)
			requireFault(t, batch.Records[0], schemas.ReasonTooLarge)
			require.EqualValues(t, 1, batch.Next)
			require.Less(t, batch.Size, 3<<20)
		})
	}
}

func TestCompressibleBatchesStopAtMaxBytes(t *testing.T) {
	var batches []testBatch
	for offset := range int64(50) {
		batches = append(batches, batchOf(offset, make([]byte, 300_000)).compressed(t, "zstd"))
	}
	batch, err := unpack(answerOf(batches...), 0, 1<<20)
	require.NoError(t, err)
	require.Equal(t, []int64{0, 1, 2, 3}, offsetsOf(batch))
	require.EqualValues(t, 4, batch.Next)
	require.Greater(t, batch.Size, 1_200_000)
	require.Less(t, batch.Size, 5<<20)
}

func TestUnpackCopiesNothingAndAllocatesNothingPerRecord(t *testing.T) {
	answer := answerOf(filled(0, 2000), filled(2000, 2000))
	allocations := testing.AllocsPerRun(10, func() {
		batch, _ := unpack(answer, 0, 8<<20)
		if len(batch.Records) != 4000 || &batch.Records[0].Value[0] != &answer.batches[batchHeaderSize+6] {
			t.Fatal("the records do not point into the fetch")
		}
		batch.Release()
	})
	require.Less(t, allocations, 5.0)
}

func TestAnyPayloadUnderASoundChecksumIsReadPast(t *testing.T) {
	names := []string{"", "gzip", "xerial snappy", "raw snappy", "lz4", "zstd"}
	rapid.Check(t, func(t *rapid.T) {
		bad := filled(0, 3)
		if name := rapid.SampledFrom(names).Draw(t, "codec"); name != "" {
			bad = bad.compressed(t, name)
		}
		for range rapid.IntRange(1, 4).Draw(t, "edits") {
			bad[rapid.IntRange(batchHeaderSize-4, len(bad)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		}
		batch, err := unpack(answerOf(bad.sealed()), 0, 1<<20)
		require.NoError(t, err)
		require.EqualValues(t, 3, batch.Next)
		require.NotEmpty(t, batch.Records)
		batch.Release()
	})
}

func TestJoinerMemoryIsBounded(t *testing.T) {
	sets, payload := new(joiner), make([]byte, 1000)
	for i := range 60_000 {
		info := chunk.Info{ID: "never finished", Index: 1, Count: 2, CRC: uint32(i)}
		_, _, complete := sets.add(&Record{Offset: int64(i), Value: payload, Headers: info.Headers()})
		require.False(t, complete)
	}
	require.LessOrEqual(t, sets.keptBytes, maxKeptBytes)
	require.LessOrEqual(t, sets.pending.Len(), maxIndexBytes/setCost)
}

func TestAFetchHoldsOneKindOfTimestamp(t *testing.T) {
	stamped := func(b testBatch) testBatch { return b.with(flagAppendTime, b[batchHeaderSize:]) }
	log := []testBatch{filled(0, 1), stamped(filled(1, 1)), marker(2, 7, 1), stamped(filled(3, 1)), filled(4, 1)}
	for from, want := range map[int64][]int64{0: {0}, 1: {1, 3}, 4: {4}} {
		batch, err := unpack(answerOf(log...), from, 1<<20)
		require.NoError(t, err)
		require.Equal(t, want, offsetsOf(batch))
		require.Equal(t, from == 1, batch.BrokerTime)
		require.Equal(t, want[len(want)-1]+1, batch.Next)
	}
}
