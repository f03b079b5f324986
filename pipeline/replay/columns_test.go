package replay

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
)

type countingLedger struct {
	store.MemoryLedger
	end, visits int64
}

func (l *countingLedger) Read(ctx context.Context, from int64, visit func([]byte, int64) error) error {
	return l.MemoryLedger.Read(ctx, from, func(entry []byte, position int64) error {
		l.visits++
		return visit(entry, position)
	})
}

func (l *countingLedger) Tail(_ context.Context, _ int64, count int) (sources.Bounds, error) {
	return sources.Bounds{Start: max(0, l.end-int64(count)), End: l.end}, nil
}

func TestAnUpgradedLedgersColumnsAreFoundFromItsEnd(t *testing.T) {
	entries, tip := new(countingLedger), ledger.Tip{}
	add := func(count int, entry ledger.Entry) {
		for range count {
			var err error
			tip, err = chainOf(entries, nil).Propose(t.Context(), tip, &entry, "writer", time.Now())
			require.NoError(t, err)
			entries.end++
		}
	}
	add(1, ledger.Entry{Kind: ledger.Origin})
	add(1000, ledger.Entry{Kind: ledger.Round})
	recorded, err := Columns(t.Context(), entries)
	require.NoError(t, err)
	assert.Nil(t, recorded)

	want := convert.Columns{ClientID: "device"}
	columns, err := json.Marshal(want)
	require.NoError(t, err)
	add(1, ledger.Entry{Kind: ledger.Round, Columns: columns})
	add(20, ledger.Entry{Kind: ledger.Claim})
	entries.visits = 0
	recorded, err = Columns(t.Context(), entries)
	require.NoError(t, err)
	assert.Equal(t, &want, recorded)
	assert.Less(t, entries.visits, int64(100))
}
