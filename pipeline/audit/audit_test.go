package audit_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

var partition = sources.Partition{Topic: "updates", Index: 1}

// records writes a pipeline's ledger and rejections by hand.
type records struct {
	t      *testing.T
	config audit.Config
	client *kafka.Client
	tip    ledger.Tip
}

func newRecords(t *testing.T) *records {
	r := &records{t: t, config: audit.Config{Cluster: kafkatest.Cluster(t), Name: kafkatest.Name(t), Rounds: 5, Rejections: 2}}
	var err error
	r.client, err = kafka.Dial(t.Context(), r.config.Cluster)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.client.Close()) })
	for _, topic := range []string{".ledger", ".rejects"} {
		require.NoError(t, r.client.EnsureTopic(t.Context(), kafka.Topic{Name: r.config.Name + topic, Partitions: 1}))
	}
	r.append(r.tip, &ledger.Entry{Kind: ledger.Origin})
	return r
}

func (r *records) produce(topic string, value []byte) int64 {
	offset, err := r.client.Produce(r.t.Context(), r.config.Name+topic, 0, kafka.Message{Value: value})
	require.NoError(r.t, err)
	return offset
}

func (r *records) append(parent ledger.Tip, entry *ledger.Entry) {
	data, err := parent.Seal(entry, "writer", time.Now())
	require.NoError(r.t, err)
	_, r.tip, err = r.tip.Follow(data, r.produce(".ledger", data))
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
	data, err := json.Marshal(pipeline.Rejected{Partition: partition, Offset: offset, Reason: schemas.ReasonLate, Detail: "why", Round: 7})
	require.NoError(r.t, err)
	r.produce(".rejects", data)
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
	r := newRecords(t)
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
}

func TestOnlyTheEndOfALongLedgerIsRead(t *testing.T) {
	r := newRecords(t)
	// A reader that began at the start would fail here.
	r.produce(".ledger", []byte("not an entry"))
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
}

func TestForgottenRejectionIsUnknownAndNotWaiting(t *testing.T) {
	r := newRecords(t)
	for offset := range int64(3) {
		r.reject(offset)
	}
	r.append(r.tip, round(ledger.Goal, 3))
	lookup := r.open()
	assert.Equal(t, []audit.Status{audit.Unknown, audit.Rejected, audit.Waiting}, []audit.Status{lookup(0).Status, lookup(1).Status, lookup(4).Status})

	// Offset 4 has been read, and is held for a later round.
	r.append(r.tip, round(ledger.Goal, 5))
	assert.Equal(t, audit.Waiting, lookup(4).Status)
}
