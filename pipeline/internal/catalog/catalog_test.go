package catalog

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/internal/system/retry"
	"github.com/fedstreamer/streamer/internal/testkit/registrytest"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/registry"
)

// world is a catalog on one partition, with a clock that only waiting moves.
type world struct {
	*Catalog
	t        *testing.T
	registry registrytest.Registry
	log      *sources.Memory
	next     int64
	waited   time.Duration
	onWait   func()
}

var partition = sources.Partition{Topic: "memory"}

func newWorld(t *testing.T) *world {
	w := &world{t: t, log: sources.NewMemory(1), onWait: func() {}}
	w.restart(nil)
	return w
}

func (w *world) restart(recorded []ledger.RecordSchema) {
	w.Catalog = New(Options{
		Registry: &w.registry, Recorded: recorded, Cursors: []ledger.Cursor{{Partition: partition, Offset: w.next}},
		Now: func() time.Time { return time.Unix(0, 0).Add(w.waited) },
		Retrier: retry.Retrier{Sleep: func(_ context.Context, pause time.Duration) error {
			w.waited += pause
			w.onWait()
			return nil
		}},
	})
}

func (w *world) send(key string, ids ...int32) {
	for _, id := range ids {
		w.log.Append(0, sources.Record{Key: []byte(key), Value: registrytest.Framed(id, nil)})
	}
}

// readFrom gives the offsets of the records that have no fault.
func (w *world) readFrom(offset int64) (sound []int64) {
	for {
		batch, err := w.Source(w.log).Read(w.t.Context(), sources.Request{Partition: partition, Offset: offset, MaxBytes: 20_000})
		require.NoError(w.t, err)
		for _, record := range batch.Records {
			if record.Fault == nil {
				sound = append(sound, record.Offset)
			}
		}
		if offset = batch.Next; offset == batch.End {
			w.next = offset
			return sound
		}
	}
}

func (w *world) readOn() []int64 { return w.readFrom(w.next) }

func TestARecordKeepsItsFateOnceItsIDIsRegistered(t *testing.T) {
	w := newWorld(t)
	w.send("a", 7, 7, 0, -1)
	require.Empty(t, w.readOn())
	require.Equal(t, 1, w.registry.Requests())
	w.registry.Add(7, registrytest.Event, false)
	assert.Empty(t, w.readFrom(0))

	w.restart(nil)
	w.send("a", 7, 7)
	assert.Equal(t, []int64{4, 5}, w.readFrom(0))

	w.registry.SetDown(true)
	w.restart(w.List())
	w.send("a", 7)
	assert.Equal(t, []int64{4, 5, 6}, w.readFrom(0))
	assert.Equal(t, 2, w.registry.Requests())
}

func TestAFloodOfIDsNeitherReachesTheRegistryNorHidesANewSchema(t *testing.T) {
	const flood = 50_000
	for name, test := range map[string]struct {
		key func(i int32) string
		// id is the new schema's, and listed says whether it is in the topic's subjects.
		id     int32
		listed bool
	}{
		"one key":                    {func(int32) string { return "bad" }, 100_001, false},
		"no key":                     {func(int32) string { return "" }, 100_001, true},
		"a key for each record":      {func(i int32) string { return fmt.Sprint(i) }, 100_001, true},
		"the next id, with no key":   {func(int32) string { return "" }, 2, false},
		"the next id, and many keys": {func(i int32) string { return fmt.Sprint(i) }, 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.registry.Add(1, registrytest.Event, true)
			for i := range int32(flood) {
				w.send(test.key(i), i+1)
			}
			require.Equal(t, []int64{0}, w.readOn())
			assert.Zero(t, w.waited, "one listing answers for a whole backlog")

			w.send(test.key(0), flood+1)
			w.registry.Add(test.id, registrytest.Event, test.listed)
			honest := ""
			if test.key(0) != "" {
				honest = "good"
			}
			w.send(honest, test.id)
			assert.Equal(t, []int64{flood + 1}, w.readOn())
			assert.LessOrEqual(t, w.waited, listEvery)
			assert.Less(t, w.registry.Requests(), 50)
		})
	}
}

func TestAKeyThatKeepsFloodingHoldsNobodyUp(t *testing.T) {
	w := newWorld(t)
	for i := range int32(1000) {
		w.send("bad", 1000+i)
		w.readOn()
	}
	assert.Zero(t, w.waited)
	assert.Equal(t, keyBurst+1, w.registry.Requests())
}

func TestOtherTopicsSchemasCannotFillTheLedger(t *testing.T) {
	for key, want := range map[string]int{"bad": maxSchemasOfKey, "": maxSchemas} {
		w := newWorld(t)
		for id := range int32(maxSchemas + 10) {
			w.registry.Add(id+1, registry.Schema{Type: registry.JSON, Text: "{}"}, false)
			w.send(key, id+1)
		}
		assert.Len(t, w.readOn(), want)
		w.waited += time.Minute
		w.registry.Add(5000, registrytest.Event, true)
		w.send(key, 5000)
		assert.Len(t, w.readOn(), 1, "the topic's own are still taken")
	}
}

func TestAnOutageRejectsNothing(t *testing.T) {
	w := newWorld(t)
	w.registry.Add(1, registrytest.Event, false)
	w.registry.Add(2, registrytest.Event, false)
	w.send("a", 1)
	w.readOn()
	w.registry.SetDown(true)
	w.send("a", 1, 2)
	batch, err := w.Source(w.log).Read(t.Context(), sources.Request{Partition: partition, Offset: 1})
	require.NoError(t, err)
	assert.EqualValues(t, 2, batch.Next, "what needs no registry is given at once")

	w.onWait = func() { w.registry.SetDown(w.waited < time.Hour) }
	assert.Equal(t, []int64{1, 2}, w.readOn())
	assert.GreaterOrEqual(t, w.waited, time.Hour)
}

func TestASchemaThatCannotBeUsedRejectsItsRecords(t *testing.T) {
	w := newWorld(t)
	w.registry.Add(1, registry.Schema{Type: registry.Avro, Text: `"string"`}, true)
	w.send("a", 1)
	batch, err := w.Source(w.log).Read(t.Context(), sources.Request{Partition: partition})
	require.NoError(t, err)
	require.ErrorContains(t, batch.Records[0].Fault, "schema id 1: it cannot be used: the Avro schema must be a record")
	assert.Empty(t, w.List())
}

func TestOnlyAFirstChunkNamesASchema(t *testing.T) {
	for index, want := range map[int]bool{1: true, 2: false} {
		record := sources.Record{Value: registrytest.Framed(7, nil), Headers: chunk.Info{ID: "x", Index: index, Count: 2}.Headers()}
		_, lacks := NewTable(nil).Lacks(partition, &record)
		assert.Equal(t, want, lacks)
	}
}

func TestASchemaFileMayChangeOnlyIfItReadsEarlierRecords(t *testing.T) {
	proto := func(fields string) *registry.Schema {
		return &registry.Schema{Type: registry.Protobuf, Text: `syntax = "proto3"; message M {` + fields + `}`}
	}
	avro := func(attributes string) *registry.Schema {
		return &registry.Schema{Type: registry.Avro, Text: `{"type": "record", "name": "R", "fields": [{"name": "a", ` + attributes + `}]}`}
	}
	for _, test := range []struct {
		before, after *registry.Schema
		refusal       string
	}{
		{proto(""), proto("int32 a = 1;"), ""},
		{avro(`"type": "int"`), avro(`"type": "long", "doc": "wider"`), ""},
		{avro(`"type": "int"`), avro(`"type": "float"`), "Avro schemas can change only with a registry"},
		{avro(`"type": "int"`), proto(""), "has changed"},
		{proto(""), nil, "is not set"},
		{nil, proto(""), "cannot be added"},
	} {
		recorded, err := WithFile(nil, test.before, false)
		require.NoError(t, err)
		recorded, err = WithFile(recorded, test.after, true)
		if test.refusal != "" {
			require.ErrorContains(t, err, test.refusal)
			continue
		}
		require.NoError(t, err)
		assert.Len(t, recorded, 2)
	}
}

func FuzzFramed(f *testing.F) {
	table := NewTable([]ledger.RecordSchema{
		stored(1, registrytest.Event), stored(2, registry.Schema{Type: registry.JSON}),
		stored(3, registry.Schema{Type: registry.Protobuf, Text: `syntax = "proto3"; message M { M m = 1; message N { repeated int32 a = 1; } }`}),
	})
	f.Add(registrytest.Framed(1, registrytest.Bare("a", 1, 2)))
	f.Add(registrytest.Framed(2, []byte(`{"a": 1}`)))
	f.Add(registrytest.Framed(3, []byte{4, 0, 0, 8, 1}))
	f.Fuzz(func(t *testing.T, value []byte) {
		decoder := table.NewDecoder()
		if decoder.Claims(value) && decoder.Decode(value, new(cell.Rows)) == nil {
			_, lacks := table.Lacks(partition, &sources.Record{Value: value})
			require.False(t, lacks)
		}
	})
}
