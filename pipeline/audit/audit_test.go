package audit_test

import (
	"cmp"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/file"
	"github.com/fedstreamer/streamer/pipeline/store/kafka"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

var partition = sources.Partition{Topic: "updates", Index: 1}

// records writes a pipeline's ledger and rejections by hand.
type records struct {
	t      *testing.T
	config audit.Config
	stores store.Stores
	tip    ledger.Tip
}

func onKafkaAndFiles(t *testing.T, test func(*testing.T, *records)) {
	run := func(t *testing.T, config audit.Config, stores store.Stores) {
		config.Rounds, config.Rejections = 5, 2
		r := &records{t: t, config: config, stores: stores}
		r.append(r.tip, &ledger.Entry{Kind: ledger.Origin})
		test(t, r)
	}
	t.Run("kafka", func(t *testing.T) {
		config := audit.Config{Cluster: kafkatest.Cluster(t), Name: kafkatest.Name(t)}
		stores, err := kafka.Open(t.Context(), kafka.Config{Cluster: config.Cluster, Name: config.Name})
		require.NoError(t, err)
		defer stores.Close()
		run(t, config, stores.Stores)
	})
	t.Run("files", func(t *testing.T) {
		config := audit.Config{Dir: t.TempDir()}
		stores, err := file.Open(file.Config{Dir: config.Dir})
		require.NoError(t, err)
		run(t, config, stores.Stores)
	})
}

func (r *records) append(parent ledger.Tip, entry *ledger.Entry) {
	data, err := parent.Seal(entry, "writer", time.Now())
	require.NoError(r.t, err)
	require.NoError(r.t, r.stores.Ledger.Append(r.t.Context(), data))
	_, r.tip, err = r.tip.Follow(data, 0)
	require.NoError(r.t, err)
}

// round admits one offset, and has read all up to it.
func round(cause ledger.Cause, offset int64) *ledger.Entry {
	admitted := &ledger.Admitted{Partition: partition}
	admitted.Add(offset, 0, nil)
	return &ledger.Entry{
		Kind: ledger.Round, Cause: cause, Admitted: []*ledger.Admitted{admitted},
		Resume: ledger.Resume{Cursors: []ledger.Cursor{{Partition: partition, Offset: offset + 1}}},
	}
}

func (r *records) reject(offset int64) {
	rejected := store.Rejected{Partition: partition, Offset: offset, Reason: schemas.ReasonLate, Detail: "why", Round: 7}
	require.NoError(r.t, r.stores.Rejects.WriteRejects(r.t.Context(), []store.Rejected{rejected}))
}

func (r *records) open() func(offset int64) audit.Fate {
	auditor, err := audit.Open(r.t.Context(), r.config)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { require.NoError(r.t, auditor.Close()) })
	return func(offset int64) audit.Fate {
		fate, err := auditor.Lookup(r.t.Context(), audit.Position{Partition: partition, Offset: offset})
		require.NoError(r.t, err)
		return fate
	}
}

func TestLedgerOverrulesRejectionsAndLosingEntriesCountNothing(t *testing.T) {
	onKafkaAndFiles(t, func(t *testing.T, r *records) {
		lookup := r.open()
		assert.Equal(t, audit.Waiting, lookup(0).Status)
		r.reject(0)
		assert.Equal(t, audit.Fate{Status: audit.Rejected, Round: 7, Reason: schemas.ReasonLate, Detail: "why"}, lookup(0))

		before := r.tip
		r.append(before, round(ledger.Goal, 0))
		r.append(before, round(ledger.Goal, 5))
		r.append(r.tip, round(ledger.Abandoned, 1))
		assert.Equal(t, audit.Fate{Status: audit.Counted, Round: 1}, lookup(0))
		assert.Equal(t, audit.ReasonAbandoned, lookup(1).Reason)
		assert.Equal(t, audit.Waiting, lookup(5).Status)
	})
}

func TestARoundThatStaysMaskedCountsNothing(t *testing.T) {
	onKafkaAndFiles(t, func(t *testing.T, r *records) {
		skipped, unmasked := round(ledger.Goal, 0), round(ledger.Goal, 1)
		skipped.Masking, unmasked.Masking = &ledger.Masking{}, &ledger.Masking{Answer: &ledger.Answer{}}
		r.append(r.tip, skipped)
		r.append(r.tip, unmasked)
		lookup := r.open()
		assert.Equal(t, audit.Rejected, lookup(0).Status)
		assert.Equal(t, audit.ReasonMasked, lookup(0).Reason)
		assert.Equal(t, audit.Fate{Status: audit.Counted, Round: 2}, lookup(1))
	})
}

func TestOnlyTheEndOfALongLedgerIsRead(t *testing.T) {
	onKafkaAndFiles(t, func(t *testing.T, r *records) {
		// A reader that began at the start would fail here.
		require.NoError(t, r.stores.Ledger.Append(t.Context(), []byte("not an entry")))
		following := r.open()
		for n := int64(1); n <= 20; n++ {
			before := r.tip
			r.append(before, round(ledger.Goal, n))
			if n%2 == 0 {
				r.append(before, round(ledger.Goal, 1000+n))
			}
			if n > 10 {
				fresh := r.open()
				assert.Equal(t, audit.Fate{Status: audit.Counted, Round: n}, following(n))
				assert.Equal(t, audit.Fate{Status: audit.Counted, Round: n}, fresh(n))
				assert.Equal(t, audit.Waiting, fresh(1000+n).Status)
				assert.Equal(t, audit.Unknown, fresh(1).Status)
			}
		}
		assert.Equal(t, audit.Counted, following(16).Status)
		assert.Equal(t, audit.Unknown, following(15).Status)
	})
}

func TestForgottenRejectionIsUnknownAndNotWaiting(t *testing.T) {
	onKafkaAndFiles(t, func(t *testing.T, r *records) {
		for offset := range int64(3) {
			r.reject(offset)
		}
		r.append(r.tip, round(ledger.Goal, 3))
		lookup := r.open()
		assert.Equal(t, []audit.Status{audit.Unknown, audit.Rejected, audit.Waiting}, []audit.Status{lookup(0).Status, lookup(1).Status, lookup(4).Status})

		// Offset 4 has been read, and is held for a later round.
		r.append(r.tip, round(ledger.Goal, 5))
		assert.Equal(t, audit.Waiting, lookup(4).Status)
	})
}

func (r *records) write(rejected ...store.Rejected) {
	for i := range rejected {
		rejected[i].Partition, rejected[i].Reason = partition, cmp.Or(rejected[i].Reason, schemas.ReasonLate)
	}
	require.NoError(r.t, r.stores.Rejects.WriteRejects(r.t.Context(), rejected))
}

func TestOneClientsFloodLeavesOthersFatesKnown(t *testing.T) {
	onKafkaAndFiles(t, func(t *testing.T, r *records) {
		r.config.Rejections = 100
		following := r.open()
		assert.Equal(t, audit.Waiting, following(0).Status)
		r.write(store.Rejected{Offset: 0, ClientID: "a"})
		// Offset 1000 is held for a later round.
		var flood []store.Rejected
		for offset := int64(1); offset <= 3000; offset++ {
			if offset != 1000 {
				flood = append(flood, store.Rejected{Offset: offset, ClientID: "flood"})
			}
		}
		r.write(flood...)
		r.append(r.tip, round(ledger.Goal, 3001))
		for _, lookup := range []func(int64) audit.Fate{following, r.open()} {
			assert.Equal(t, audit.Rejected, lookup(0).Status)
			assert.Equal(t, audit.Waiting, lookup(1000).Status)
			assert.Equal(t, audit.Unknown, lookup(999).Status)
			assert.Equal(t, audit.Rejected, lookup(3000).Status)
		}
	})
}

func TestOnlyTheNewestRejectionsOfManyClientsAreRead(t *testing.T) {
	onKafkaAndFiles(t, func(t *testing.T, r *records) {
		r.config.Rejections = 100
		var many []store.Rejected
		for offset := range int64(1000) {
			many = append(many, store.Rejected{Offset: offset, ClientID: fmt.Sprint(offset)})
		}
		r.write(many...)
		r.append(r.tip, round(ledger.Goal, 1000))
		lookup := r.open()
		assert.Equal(t, []audit.Status{audit.Unknown, audit.Rejected, audit.Waiting}, []audit.Status{lookup(899).Status, lookup(900).Status, lookup(1001).Status})
	})
}

func TestRowsOfAGatheredRejectionGetNoFalseAnswer(t *testing.T) {
	onKafkaAndFiles(t, func(t *testing.T, r *records) {
		r.config.Rejections = 100
		r.write(store.Rejected{Row: 1, LastRow: 3, Count: 3}, store.Rejected{Row: 5, LastRow: 9, Count: 3}, store.Rejected{Row: 6})
		auditor, err := audit.Open(t.Context(), r.config)
		require.NoError(t, err)
		defer auditor.Close()
		var initials string
		for row := range 11 {
			fate, err := auditor.Lookup(t.Context(), audit.Position{Partition: partition, Row: row})
			require.NoError(t, err)
			initials += string(fate.Status[0])
		}
		assert.Equal(t, "wrrrwrruurw", initials)
	})
}

func TestProgressEntriesDoNotShortenTheRoundsThatAreRemembered(t *testing.T) {
	onKafkaAndFiles(t, func(t *testing.T, r *records) {
		following := r.open()
		for n := int64(1); n <= 8; n++ {
			r.append(r.tip, round(ledger.Goal, n))
			for range 10 {
				r.append(r.tip, &ledger.Entry{Kind: ledger.Progress, Round: n})
			}
			assert.Equal(t, audit.Counted, following(n).Status)
		}
		for _, lookup := range []func(int64) audit.Fate{following, r.open()} {
			assert.Equal(t, audit.Fate{Status: audit.Counted, Round: 4}, lookup(4))
			assert.Equal(t, audit.Unknown, lookup(3).Status)
		}
	})
}

func TestAnAuditorStartsAfreshOnShorterLogs(t *testing.T) {
	config := audit.Config{Dir: t.TempDir()}
	r := &records{t: t, config: config}
	lookup := r.open()
	assert.Equal(t, audit.Waiting, lookup(0).Status)
	for _, rounds := range []int64{3, 1} {
		require.NoError(t, os.RemoveAll(config.Dir))
		require.NoError(t, os.Mkdir(config.Dir, 0o700))
		stores, err := file.Open(file.Config{Dir: config.Dir})
		require.NoError(t, err)
		r.stores, r.tip = stores.Stores, ledger.Tip{}
		r.append(r.tip, &ledger.Entry{Kind: ledger.Origin})
		for n := range rounds {
			r.reject(100*rounds + n)
			r.append(r.tip, round(ledger.Goal, 10*rounds+n))
		}
		assert.Equal(t, audit.Fate{Status: audit.Counted, Round: 1}, lookup(10*rounds))
		assert.Equal(t, audit.Rejected, lookup(100*rounds).Status)
	}
	assert.Equal(t, audit.Waiting, lookup(30).Status)
	assert.Equal(t, audit.Waiting, lookup(300).Status)
}

func TestPositionsAndSightingsPrintWhole(t *testing.T) {
	sighting := audit.Sighting{Partition: partition, Offset: 7, Sent: time.Unix(60, 0).UTC(), ForRound: 3, UpdateID: "u", MissingChunks: 2}
	assert.Equal(t, `updates partition 1 offset 7 row 0, update "u" for round 3, sent 1970-01-01T00:01:00Z, missing chunks: 2`, fmt.Sprint(sighting))
	assert.Equal(t, "updates partition 1 offset 7 row 2", fmt.Sprint(audit.Position{Partition: partition, Offset: 7, Row: 2}))
}
