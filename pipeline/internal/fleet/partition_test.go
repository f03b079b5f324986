package fleet

import (
	"cmp"
	"context"
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

var onlyPartition = sources.Partition{Topic: "memory"}

// spyFolder reads what is granted, and notes whether it would skip the checks.
type spyFolder struct {
	partialFolder
	source  sources.Source
	trusted bool
	total   []byte
}

func (f *spyFolder) trustChecks(passed bool) { f.trusted = passed }

func (f *spyFolder) fold(ctx context.Context, positions *ledger.Admitted) error {
	_, err := f.source.Read(ctx, sources.Request{Partition: onlyPartition, Offset: positions.Runs[0].Offset, MaxBytes: 1 << 20})
	return err
}

func (f *spyFolder) partial(sources.Partition) (any, error) { return f.total, nil }

// newTestPartition has a record for each client, of which "bad" is unsound.
func newTestPartition(t *testing.T, clients ...string) (*partitionWorker, *spyFolder) {
	source := sources.NewMemory(1)
	for _, client := range clients {
		value, err := schemas.EncodeUpdates(schemas.ClientUpdate{ClientID: client, Variables: schemas.Model{"w": schemas.Scalar(1.0)}})
		require.NoError(t, err)
		source.Append(0, sources.Record{Value: value})
	}
	summarizers := &sync.Pool{New: func() any {
		return &summarizer{decoder: schemas.NewDecoder(), checker: refuser{}, ignored: func([]string) {}}
	}}
	w := &partitionWorker{partition: onlyPartition, cache: &cache{source: source}, assignment: &assignment{
		Shift: store.Shift{ShowProgress: func(sources.Partition, int64) {}}, answers: newOutbox(link{}, store.Reports),
		briefingTurn: make(chan struct{}, 1), briefed: &briefing{summarizers: summarizers},
	}}
	folder := &spyFolder{source: folderSource{source, w}}
	w.folder = folder
	return w, folder
}

func TestAFoldSkipsItsChecksOnlyForBytesThatThisWorkerFoundSound(t *testing.T) {
	for name, c := range map[string]struct {
		other            string
		summarizeFrom    []int64
		evicted, chunked bool
		trusted          bool
	}{
		"summarized here":       {summarizeFrom: []int64{0}, trusted: true},
		"summarized elsewhere":  {},
		"fetched again":         {summarizeFrom: []int64{0}, evicted: true},
		"chunked":               {summarizeFrom: []int64{0}, chunked: true},
		"beside an unsound one": {other: "bad", summarizeFrom: []int64{0}},
		"only its end is sound": {other: "bad", summarizeFrom: []int64{0, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			w, folder := newTestPartition(t, cmp.Or(c.other, "good"), "granted")
			for _, offset := range c.summarizeFrom {
				_, err := w.summarizeBatch(t.Context(), message{Offset: offset, MaxBytes: 1 << 20})
				require.NoError(t, err)
			}
			if c.evicted {
				w.cache.forget(math.MaxInt64)
			}
			var chunks *ledger.Chunks
			if c.chunked {
				chunks = &ledger.Chunks{Offsets: []int64{0, 1}}
			}
			var positions ledger.Admitted
			positions.Add(1, 0, chunks)
			require.NoError(t, w.fold(t.Context(), &positions))
			assert.Equal(t, c.trusted, folder.trusted)
		})
	}
}

func TestAWaitingPartialOutlivesItsFold(t *testing.T) {
	w, folder := newTestPartition(t)
	folder.total = []byte{1, 2, 3}
	w.folded.Add(7, 0, nil)
	require.NoError(t, w.reportPartial(t.Context()))
	clear(folder.total)
	w.folded.Add(7, 1, nil)

	w.answers.flush()
	bundle, _ := w.answers.take()
	require.Len(t, bundle, 1)
	assert.Equal(t, []byte{1, 2, 3}, bundle[0].body)
	assert.Equal(t, 1, bundle[0].Positions.Count())

	_, small := copyIfSmall(make([]byte, smallBody))
	assert.False(t, small)
}
