package isolation

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

const floodRows = 5000

// odd is the odd device at one moment of a round.
type odd struct {
	t      *testing.T
	random *rand.Rand
	round  int
	now    time.Time
}

type row = rowtest.Row

// oddKinds gives what the odd device sends in each period.
var oddKinds = map[string]func(o odd) []sources.Record{
	"early rows": func(o odd) []sources.Record {
		return o.flood(func(int) row { return row{"round": o.round + 100, "time": o.now.Add(day)} })
	},
	"rows for every later round": func(o odd) []sources.Record {
		return o.flood(func(i int) row { return row{"round": o.round + 1 + i, "time": o.now.Add(time.Duration(i) * period)} })
	},
	"duplicate rows": func(o odd) []sources.Record {
		return slices.Repeat(o.flood(func(int) row { return row{"update_id": 7} }), 2)
	},
	"late rows": func(o odd) []sources.Record {
		return o.flood(func(int) row { return row{"round": 1, "time": began.Add(-period)} })
	},
	"malformed rows": func(o odd) []sources.Record {
		return o.flood(func(i int) row {
			return []row{{"weight": -1.0, "time": nil}, {"w": math.NaN()}, {"round": 0}, {"w": nil}}[i%4]
		})
	},
	"malformed records": func(o odd) (records []sources.Record) {
		whole := o.record(row{}).Value
		for i := range 100 {
			damaged := bytes.Clone(whole)
			// The schema comes first, so this leaves the id alone.
			damaged[o.random.IntN(100)] ^= 0xff
			records = append(records, sources.Record{Value: [][]byte{nil, {}, []byte("{"), whole[:o.random.IntN(len(whole)/2)], damaged}[i%5]})
		}
		return records
	},
	"other variables": func(o odd) []sources.Record {
		return o.flood(func(i int) row { return row{fmt.Sprint("v", i%3): 1.0} })
	},
	"huge weights": func(o odd) []sources.Record {
		return []sources.Record{o.record(row{"weight": math.MaxFloat64}), o.record(row{"weight": float64(1 << 53), "metrics/loss": math.MaxFloat64})}
	},
	"huge values": func(o odd) []sources.Record {
		return []sources.Record{o.record(row{"w": math.MaxFloat64}), o.record(row{"w": 3e38, "weight": float64(1 << 53)})}
	},
	"wrong times": func(o odd) (records []sources.Record) {
		for _, by := range []time.Duration{-20 * year, -day, -period, period, 30 * time.Minute, 100 * year} {
			records = append(records, o.record(row{"time": o.now.Add(by)}))
		}
		return records
	},
	"scattered times": func(o odd) []sources.Record {
		return o.flood(func(i int) row { return row{"time": o.now.Add(-time.Duration(i) * time.Hour)} })
	},
	"many groups": func(o odd) []sources.Record {
		return o.flood(func(i int) row { return row{"region": fmt.Sprint("odd ", i)} })
	},
	"values of every size": func(o odd) []sources.Record {
		return o.flood(func(i int) row { return row{"region": fmt.Sprint("odd ", i/200), "w": math.Ldexp(1, i%200-100)} })
	},
	"junk chunks": func(o odd) (records []sources.Record) {
		for i := range 300 {
			chunks := split(sources.Record{Value: make([]byte, 200)}, fmt.Sprint(o.round, " ", i), 2+i%50)
			records = append(records, chunks[:2]...)
		}
		return records
	},
	"reversed chunks": func(o odd) []sources.Record {
		whole := o.record(row{})
		chunks := split(whole, fmt.Sprint(o.round), len(whole.Value))
		slices.Reverse(chunks)
		return chunks
	},
	"compressed bombs": func(o odd) []sources.Record {
		if o.round > 1 {
			// It is slow to make, being larger than its record's budget.
			return nil
		}
		bomb, err := schemas.EncodeUpdates(schemas.ClientUpdate{ClientID: "odd", Variables: schemas.Model{"w": schemas.Zeros(schemas.Float32, 17<<20)}})
		require.NoError(o.t, err)
		return slices.Repeat([]sources.Record{{Value: rowtest.Compress(o.t, ipc.WithZstd(), bomb)}}, 20)
	},
	"JSON": func(o odd) []sources.Record {
		wide := row{"time": o.now.UnixMilli(), "region": "odd"}
		var sparse []row
		for i := range 300 {
			wide[fmt.Sprint("c", i)] = i
			sparse = append(sparse, row{fmt.Sprint("c", i): i})
		}
		return []sources.Record{
			{Value: toJSON(o.t, wide)}, {Value: toJSON(o.t, sparse)}, {Value: toJSON(o.t, slices.Repeat([]row{{}}, floodRows))},
			{Value: []byte(strings.Repeat(`{"w":`, 1000) + "1" + strings.Repeat("}", 1000))}, {Value: []byte(`{"w":` + strings.Repeat("[", 5000))},
		}
	},
}

// record has ordinary rows of the odd device, each with some cells changed.
func (o odd) record(changes ...row) sources.Record {
	var rows []row
	for _, change := range changes {
		r := row{"round": o.round, "time": o.now, "w": 0.5}
		maps.Copy(r, change)
		rows = append(rows, r)
	}
	return sources.Record{Value: rowtest.Encode(o.t, rows...)}
}

// flood is one compressed record, padded so that it has nearly the most rows that its size allows.
func (o odd) flood(change func(i int) row) []sources.Record {
	var changes []row
	for i := range floodRows {
		changes = append(changes, change(i))
	}
	var padding strings.Builder
	for range floodRows / 4 {
		padding.WriteByte(byte('0' + o.random.IntN(64)))
	}
	changes[0]["padding"] = padding.String()
	return []sources.Record{{Value: rowtest.Compress(o.t, ipc.WithZstd(), o.record(changes...).Value)}}
}

// recordOverhead is about the least that Kafka stores for a record beside its content.
const recordOverhead = 7

// oddDevice sends records of one kind in each period, and gives their size. They come
// before nearly all of the sound devices', where they can do most harm.
func oddDevice(t *testing.T, kind func(odd) []sources.Record, random *rand.Rand) (sendings []sending, stored int64) {
	for p := range periods {
		at, partition := time.Duration(p)*period+time.Second+within(random, time.Second), random.Int32N(partitions)
		for _, record := range kind(odd{t, random, p + 1, began.Add(at)}) {
			record.Key = []byte("odd")
			stored += int64(recordOverhead + len(record.Key) + len(record.Value))
			for _, header := range record.Headers {
				stored += int64(len(header.Key) + len(header.Value))
			}
			sendings = append(sendings, sending{at: at, partition: partition, record: record})
		}
	}
	return sendings, stored
}
