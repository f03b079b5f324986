package sinks_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/arrowjson"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/recordschema"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sinks/sinktest"
)

var may1 = time.Date(2024, 5, 1, 0, 0, 0, 0, time.UTC)

func hour(n int) time.Time { return may1.Add(time.Duration(n) * time.Hour) }

// hourly is the value of the hour that ends at a time, with a row for each region.
func hourly(end time.Time, revision int64, regions ...any) tree {
	start := end.Add(-time.Hour)
	same := func(value any) []any { return slices.Repeat([]any{value}, len(regions)) }
	table := schemas.Table{Columns: []schemas.TableColumn{
		{Name: "window_start", Type: schemas.TimeCell, Values: same(start)},
		{Name: "window_end", Type: schemas.TimeCell, Values: same(end)},
		{Name: "revision", Type: schemas.IntCell, Values: same(revision)},
		{Name: "query", Type: schemas.TextCell, Values: same("q")},
		{Name: "region", Type: schemas.TextCell, Values: regions, Key: true},
		{Name: "os_top1", Type: schemas.TextCell, Values: same(fmt.Sprint("os", revision))},
	}}
	stats := tree{"window_start": start.Format(time.RFC3339Nano), "window_end": end.Format(time.RFC3339Nano), "revision": revision}
	return tree{"metrics": tree{"q": table}, "stats": stats}
}

// rowTopic is a topic of rows, and a consumer of it.
type rowTopic struct {
	*testing.T
	config sinks.RowTopicConfig
	client *kafka.Client
}

func newRowTopic(t *testing.T, partitions int) *rowTopic {
	t.Parallel()
	whole, client := topicSetup(t)
	return &rowTopic{t, sinks.RowTopicConfig{Cluster: whole.Cluster, Name: whole.Name, Partitions: partitions}, client}
}

func (r *rowTopic) create(settings map[string]string) {
	require.NoError(r, r.client.EnsureTopic(r.Context(), kafka.Topic{Name: r.config.Name, Partitions: r.config.Partitions, Config: settings}))
}

func (r *rowTopic) open() *sinks.RowTopic {
	sink, err := sinks.NewRowTopic(r.Context(), r.config)
	require.NoError(r, err)
	r.Cleanup(func() { sink.Close() })
	return sink
}

// records gives the committed ones, partition by partition.
func (r *rowTopic) records() (records []kafka.Value) {
	for _, partition := range must(r.client.Partitions(r.Context(), r.config.Name)) {
		require.NoError(r, r.client.ReadValues(r.Context(), r.config.Name, partition, kafka.FromStart, false, func(value kafka.Value) error {
			records = append(records, kafka.Value{Key: slices.Clone(value.Key), Data: slices.Clone(value.Data), Timestamp: value.Timestamp})
			return value.Fault
		}))
	}
	return records
}

// table keeps the last record of each key, and shows each row as hour/region/revision.
func (r *rowTopic) table() (rows []string) {
	last := map[string][]byte{}
	for _, record := range r.records() {
		last[string(record.Key)] = record.Data
	}
	for _, data := range last {
		var row struct {
			End      time.Time `json:"window_end"`
			Region   any
			Revision int
		}
		if data != nil {
			require.NoError(r, json.Unmarshal(data, &row))
			rows = append(rows, fmt.Sprintf("%d/%v/%d", row.End.Sub(may1)/time.Hour, row.Region, row.Revision))
		}
	}
	return slices.Sorted(slices.Values(rows))
}

func TestRowTopicConforms(t *testing.T) {
	topic := newRowTopic(t, 3)
	open := func() (sinks.ReleaseManager, error) { return sinks.NewRowTopic(t.Context(), topic.config) }
	require.NoError(t, sinktest.Check(t.Context(), open, sinktest.Options{Value: hourly(hour(1), 0, "eu", nil)}))
}

func TestEachRowHasAKeyOfItsOwn(t *testing.T) {
	topic := newRowTopic(t, 1)
	// The last two are how a byte that is not UTF-8 and its spelling both come out of a query.
	release(t, topic.open(), hourly(hour(1), 0, nil, "", "null", `","`, `\xff`, `\xff`), 7)
	const window = `{"query":"q","window_start":"2024-05-01T00:00:00Z","window_end":"2024-05-01T01:00:00Z",`
	var groups []string
	records := topic.records()
	for _, record := range records {
		groups = append(groups, strings.TrimPrefix(string(record.Key), window))
		assert.Equal(t, hour(1).UnixMilli(), record.Timestamp)
	}
	assert.Equal(t, []string{
		`"group":{"region":null}}`, `"group":{"region":""}}`, `"group":{"region":"null"}}`, `"group":{"region":"\",\""}}`,
		`"group":{"region":"\\xff"}}`, `"group":{"region":"\\xff"},"repeat":1}`,
	}, groups)
	assert.Equal(t, `{"round":7,"window_start":"2024-05-01T00:00:00Z","window_end":"2024-05-01T01:00:00Z","revision":0,"query":"q","region":null,"os_top1":"os0"}`,
		string(records[0].Data))
	assert.Equal(t, "compact", must(topic.client.TopicConfig(t.Context(), topic.config.Name))["cleanup.policy"])
}

func TestAmendmentsReplaceAWindow(t *testing.T) {
	topic := newRowTopic(t, 4)
	sink := topic.open()
	release(t, sink, hourly(hour(1), 0, "eu", "us", nil), 1)
	release(t, sink, hourly(hour(2), 0, "eu", "us"), 2)
	release(t, sink, hourly(hour(1), 1, "eu", "za"), 3)
	assert.Equal(t, []string{"1/eu/1", "1/za/1", "2/eu/0", "2/us/0"}, topic.table())

	onlyTables := sinks.NewFiltering(topic.open(), func(path schemas.Path) bool { return path[0] == "metrics" })
	release(t, onlyTables, hourly(hour(2), 1), 4)
	assert.Equal(t, []string{"1/eu/1", "1/za/1"}, topic.table())
	assert.Len(t, topic.records(), 3+2+4+2, "only the groups that went have tombstones")
	assert.Equal(t, 4, highestOf(t, sink))
}

func TestAmendmentsInAnyOrderThroughRestarts(t *testing.T) {
	topic := newRowTopic(t, 3)
	random, sink := rand.New(rand.NewPCG(1, 2)), topic.open()
	revisions, rows := map[int]int64{}, map[int][]string{}
	for round := 1; round <= 60; round++ {
		if random.IntN(10) == 0 {
			sink = topic.open()
		}
		end := 1 + random.IntN(8)
		var regions []any
		rows[end] = nil
		for _, n := range random.Perm(40)[:random.IntN(4)*random.IntN(12)] {
			regions = append(regions, fmt.Sprint("r", n))
			rows[end] = append(rows[end], fmt.Sprintf("%d/r%d/%d", end, n, revisions[end]))
		}
		release(t, sink, hourly(hour(end), revisions[end], regions...), round)
		revisions[end]++
		require.ElementsMatch(t, slices.Concat(slices.Collect(maps.Values(rows))...), topic.table(), "round %d", round)
	}
}

func TestWindowsWithNoRowsAreRememberedWithoutARecord(t *testing.T) {
	topic := newRowTopic(t, 2)
	sink := topic.open()
	release(t, sink, hourly(hour(1), 0), 1)
	assert.Equal(t, 1, highestOf(t, topic.open()))
	release(t, sink, hourly(hour(2), 0, "eu"), 2)
	assert.Equal(t, 2, highestOf(t, topic.open()))
	release(t, sink, hourly(hour(3), 0), 3)
	assert.Equal(t, 3, highestOf(t, topic.open()))
	assert.Len(t, topic.records(), 1)
}

// crash leaves a transaction open, as a writer does that dies among a round's records.
func (r *rowTopic) crash(key []byte) {
	transactor := must(r.client.NewTransactor(r.Context(), r.config.Name+".streamer", r.config.Name))
	headers := []kafka.Header{{Key: []byte("streamer-round"), Value: []byte("2")}}
	stored := kafka.Message{Key: key, Value: []byte(`{"region":"torn"}`), Headers: headers}
	refused := kafka.Message{Key: key, Value: make([]byte, 2<<20)}
	require.ErrorContains(r, transactor.Commit(r.Context(), [][]kafka.Message{{stored, refused}}), "too large")
}

func TestARoundThatWasCutShortIsWrittenAgain(t *testing.T) {
	topic := newRowTopic(t, 1)
	release(t, topic.open(), hourly(hour(1), 0, "eu", "us"), 1)
	topic.crash(topic.records()[0].Key)
	sink := topic.open()
	require.Equal(t, 1, highestOf(t, sink))
	release(t, sink, hourly(hour(1), 1, "eu"), 2)
	assert.Equal(t, []string{"1/eu/1"}, topic.table())
	assert.Len(t, topic.records(), 4)
}

func TestARoundThatOnlySomePartitionsCommittedIsWrittenAgain(t *testing.T) {
	// One topic shows what the partitions get, and another gets the amendment on its first alone.
	whole := newRowTopic(t, 2)
	torn := &rowTopic{t, whole.config, whole.client}
	torn.config.Name += ".torn"
	first, amendment := hourly(hour(1), 0, "a", "b", "c", "d", "e", "f", "g", "h"), hourly(hour(1), 1, "a")
	release(t, torn.open(), first, 1)
	release(t, whole.open(), first, 1)
	from := must(whole.client.Bounds(t.Context(), whole.config.Name))[0].End
	release(t, whole.open(), amendment, 2)
	require.NoError(t, whole.client.ReadValues(t.Context(), whole.config.Name, 0, from, false, func(value kafka.Value) error {
		_, err := torn.client.Produce(t.Context(), torn.config.Name, 0, kafka.Message{Key: value.Key, Value: value.Data, Headers: value.Headers})
		return err
	}))
	require.Greater(t, len(torn.records()), 8)

	sink := torn.open()
	require.Equal(t, 1, highestOf(t, sink))
	release(t, sink, amendment, 2)
	assert.Equal(t, []string{"1/a/1"}, torn.table())
	assert.Equal(t, 2, highestOf(t, sink))
}

func TestAFailedReleaseCanBeTriedAgain(t *testing.T) {
	topic := newRowTopic(t, 1)
	sink := topic.open()
	require.ErrorContains(t, sink.Release(t.Context(), hourly(hour(1), 0, "eu", strings.Repeat("x", 1<<20)), 1), "max.message.bytes")
	require.Nil(t, highestOf(t, sink))
	release(t, sink, hourly(hour(1), 0, "eu"), 1)
	assert.Equal(t, []string{"1/eu/0"}, topic.table())
}

func TestAPausedOwnerCannotPutAnOlderRevisionLast(t *testing.T) {
	topic := newRowTopic(t, 3)
	paused, pausedBeforeItsFirst, owner := topic.open(), topic.open(), topic.open()
	release(t, paused, hourly(hour(1), 0, "eu"), 1)
	second := hourly(hour(2), 0, "eu", "us", "za")
	release(t, owner, second, 2)
	release(t, owner, hourly(hour(2), 1, "eu"), 3)

	release(t, paused, second, 2)
	release(t, pausedBeforeItsFirst, second, 2)
	assert.Equal(t, []string{"1/eu/0", "2/eu/1"}, topic.table())
	// They have fenced the owner in turn, which costs it nothing.
	release(t, owner, hourly(hour(2), 2, "us"), 4)
	assert.Equal(t, []string{"1/eu/0", "2/us/2"}, topic.table())
}

func TestOwnersThatRaceWriteEachRoundOnce(t *testing.T) {
	topic := newRowTopic(t, 3)
	const rounds = 8
	var owners sync.WaitGroup
	for _, sink := range []*sinks.RowTopic{topic.open(), topic.open()} {
		owners.Go(func() {
			for round, failures := 1, 0; round <= rounds && failures < 100; {
				value := hourly(hour(1), int64(round-1), "eu", fmt.Sprint("r", round))
				if err := sink.Release(t.Context(), value, round); err == nil {
					round++
				} else {
					failures++
					time.Sleep(rand.N(200 * time.Millisecond))
				}
			}
		})
	}
	owners.Wait()
	assert.Equal(t, []string{"1/eu/7", "1/r8/7"}, topic.table())
	assert.Len(t, topic.records(), 2+3*(rounds-1))
}

func TestRecoveryAfterCompaction(t *testing.T) {
	if !kafkatest.Real() {
		t.Skip("the embedded broker does not compact")
	}
	topic := newRowTopic(t, 1)
	topic.create(map[string]string{
		"cleanup.policy": "compact", "segment.ms": "1", "delete.retention.ms": "0", "min.cleanable.dirty.ratio": "0",
	})
	sink := topic.open()
	release(t, sink, hourly(hour(1), 0, "eu", "us", "za"), 1)
	release(t, sink, hourly(hour(1), 1, "eu", "us"), 2)
	release(t, sink, hourly(hour(2), 0, "eu"), 3)
	release(t, sink, hourly(hour(2), 1), 4)
	// Only a later record closes a segment, which the cleaner waits for.
	foreign := kafka.Message{Key: []byte("somebody's tombstone")}
	for giveUp := time.Now().Add(2 * time.Minute); slices.ContainsFunc(topic.records(), isOfHour2); {
		require.True(t, time.Now().Before(giveUp), "the topic was not compacted")
		must(topic.client.Produce(t.Context(), topic.config.Name, 0, foreign))
		time.Sleep(200 * time.Millisecond)
	}
	sink = topic.open()
	assert.Equal(t, 4, highestOf(t, sink))
	release(t, sink, hourly(hour(2), 0, "eu"), 3)
	release(t, sink, hourly(hour(1), 2, "us"), 5)
	assert.Equal(t, []string{"1/us/2"}, topic.table())
}

func isOfHour2(record kafka.Value) bool { return strings.Contains(string(record.Key), "T02:") }

func TestRecoveryAfterRetention(t *testing.T) {
	topic := newRowTopic(t, 1)
	topic.create(nil)
	sink := topic.open()
	release(t, sink, hourly(hour(1), 0, "eu", "us", "za"), 1)
	release(t, sink, hourly(hour(2), 0, "eu"), 2)
	require.NoError(t, topic.client.DeleteBefore(t.Context(), topic.config.Name, 0, 2))
	sink = topic.open()
	assert.Equal(t, 2, highestOf(t, sink))
	release(t, sink, hourly(hour(1), 1, "eu"), 3)
	assert.Equal(t, []string{"1/eu/1", "2/eu/0"}, topic.table())
}

func TestARecordHasItsWindowsEndWhereTheTopicAllows(t *testing.T) {
	now := time.Now().Truncate(time.Second)
	for name, test := range map[string]struct {
		setting, value string
		end            time.Time
		keepsIt        bool
	}{
		"history":               {"retention.ms", "-1", may1, true},
		"within retention":      {"retention.ms", "86400000", now.Add(-time.Hour), true},
		"history and retention": {"retention.ms", "86400000", may1, false},
		"the broker's time":     {"message.timestamp.type", "LogAppendTime", may1, false},
		"too old":               {"message.timestamp.before.max.ms", "60000", now.Add(-time.Hour), false},
		"too far ahead":         {"message.timestamp.after.max.ms", "60000", now.Add(time.Hour), false},
		"before 1970":           {"retention.ms", "-1", time.Unix(-3600, 0), false},
	} {
		t.Run(name, func(t *testing.T) {
			if strings.HasSuffix(test.setting, ".max.ms") && !kafkatest.Real() {
				t.Skip("the embedded broker has no such limit")
			}
			topic := newRowTopic(t, 1)
			topic.create(map[string]string{"message.timestamp.type": "CreateTime", test.setting: test.value})
			release(t, topic.open(), hourly(test.end, 0, "eu"), 1)
			if stamped := time.UnixMilli(topic.records()[0].Timestamp); test.keepsIt {
				assert.True(t, stamped.Equal(test.end), stamped)
			} else {
				assert.WithinRange(t, stamped, now, time.Now())
			}
		})
	}
}

// schemaList is a registry whose ids count from 1.
type schemaList []string

func (l *schemaList) Register(_ context.Context, _, schema string) (int32, error) {
	*l = append(*l, schema)
	return int32(len(*l)), nil
}

func (l *schemaList) decode(t *testing.T, value []byte) (object string) {
	id, framed := recordschema.ID(value)
	require.True(t, framed)
	read, rows := must(recordschema.Schema{Type: recordschema.Avro, Text: (*l)[id-1]}.Framed()), new(cell.Rows)
	require.NoError(t, read(new(recordschema.Scratch), value[recordschema.FrameSize:], rows))
	require.NoError(t, arrowjson.Cells(rows, func(line []byte) error {
		object = string(line)
		return nil
	}))
	return object
}

func withColumns(value tree, names ...string) tree {
	table := value["metrics"].(tree)["q"].(schemas.Table)
	for _, name := range names {
		table.Columns = append(table.Columns, schemas.TableColumn{Name: name, Type: schemas.FloatCell, Values: slices.Repeat([]any{0.5}, table.Rows())})
	}
	return tree{"metrics": tree{"q": table}}
}

func TestAvroRowsGainColumns(t *testing.T) {
	topic, registry := newRowTopic(t, 1), new(schemaList)
	topic.config.Format, topic.config.Registry = "avro", registry
	sink := topic.open()
	release(t, sink, hourly(hour(1), 0, "eu"), 1)
	release(t, sink, hourly(hour(2), 0, "eu"), 2)
	release(t, sink, withColumns(hourly(hour(3), 0, "åland"), "x_p99.9", "x_p99_x2E9", "a/b", "5xx", "é"), 3)
	require.Len(t, *registry, 2)
	assert.JSONEq(t, `{"round": 3, "window_start": "2024-05-01T02:00:00Z", "window_end": "2024-05-01T03:00:00Z", "revision": 0,
		"query": "q", "region": "åland", "os_top1": "os0",
		"x_p99_x2E9": 0.5, "x_p99_x5Fx2E9": 0.5, "a_x2Fb": 0.5, "_x35xx": 0.5, "_xC3_xA9": 0.5}`, registry.decode(t, topic.records()[2].Data))
}

func TestArrowRows(t *testing.T) {
	topic := newRowTopic(t, 1)
	topic.config.Format = "arrow"
	release(t, topic.open(), hourly(hour(1), 0, "eu", nil), 1)
	var rows []string
	for _, record := range topic.records() {
		require.NoError(t, arrowjson.Rows(record.Data, func(object []byte) error {
			rows = append(rows, string(object))
			return nil
		}))
	}
	require.Len(t, rows, 2)
	assert.Contains(t, rows[0], `"region":"eu"`)
	assert.Contains(t, rows[1], `"region":null`)
}

func TestRowTopicRefuses(t *testing.T) {
	topic := newRowTopic(t, 1)
	release(t, openTopic(t, sinks.TopicConfig{Cluster: topic.config.Cluster, Name: topic.config.Name}), hourly(hour(1), 0, "eu"), 1)
	sink := topic.open()
	_, _, err := sink.Highest(t.Context())
	assert.ErrorContains(t, err, "release rows to another topic")
	assert.ErrorIs(t, sink.Release(t.Context(), tree{"loss": 1}, 2), sinks.ErrUnsupportedValue)
	assert.ErrorContains(t, sink.Release(t.Context(), regions("eu"), 2), "no window_start")
	topic.config.Format = "avro"
	_, err = sinks.NewRowTopic(t.Context(), topic.config)
	assert.ErrorContains(t, err, "needs a registry")
}

func TestAWindowTooLargeForOneJSONRecord(t *testing.T) {
	topic := newRowTopic(t, 2)
	var regions []any
	for n := range 12_000 {
		regions = append(regions, fmt.Sprint("r", n))
	}
	release(t, topic.open(), hourly(hour(1), 0, regions...), 1)
	assert.Len(t, topic.table(), len(regions))

	logger, log := capturedLog()
	whole := openTopic(t, sinks.TopicConfig{Cluster: topic.config.Cluster, Name: kafkatest.Name(t), Format: "json", Logger: logger})
	release(t, whole, hourly(hour(1), 0, regions...), 1)
	release(t, whole, hourly(hour(2), 0, regions...), 2)
	assert.Equal(t, 1, strings.Count(log.String(), "records: rows"))
}
