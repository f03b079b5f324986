package schemas_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/avro"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/jsonrows"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/schemas"
)

// framed claims what starts with a zero, as a registry's format does.
type framed struct{}

func (framed) NewDecoder() cell.Decoder { return framed{} }
func (framed) Claims(value []byte) bool { return value[0] == 0 }
func (framed) Decode(_ []byte, rows *cell.Rows) error {
	return jsonrows.Decoder{}.Decode([]byte(`{"client_id": "victim"}`), rows)
}

// The gateway has no registry, and what it has checked must be what the pipeline reads.
func TestAStampCannotHideAFrame(t *testing.T) {
	value := reading.OnJSON([]byte("{}"), []byte("\x00\x00\x00\x00#\n"+`{"client_id": "sender"}`))
	for _, formats := range [][]cell.Format{nil, {framed{}}} {
		u, err := readWith(t, reading.Settings{Formats: formats}, false, value)
		require.NoError(t, err)
		require.Equal(t, "sender", string(u.ClientID))
	}
}

// countedJSON counts the records that are parsed whole.
type countedJSON struct {
	jsonrows.Decoder
	parsed *int
}

func (c countedJSON) NewDecoder() cell.Decoder { return c }
func (c countedJSON) Decode(value []byte, rows *cell.Rows) error {
	*c.parsed++
	return c.Decoder.Decode(value, rows)
}

// describeRows reads every so many rows from the last, as an update and as a measurement.
func describeRows(t *testing.T, decoder *schemas.Decoder, value []byte, step int) (all []string) {
	decoder.SetTabular(true)
	rows, err := decoder.Decode([]byte("key"), value)
	require.NoError(t, err)
	times := make([]int64, rows-1)
	decoder.Times(1, times)
	for row := rows - 1; row >= 0; row -= step {
		var u, measurement schemas.Update
		decoder.SetTabular(false)
		all = append(all, fmt.Sprint(decoder.Row(row, &u), string(u.ClientID), u.Columns, u.Variables))
		decoder.SetTabular(true)
		count, err := decoder.Run(row, 3, &measurement)
		all = append(all, fmt.Sprint(count, err, measurement.Time, keyOf(measurement.Rows, "client_id")))
	}
	return append(all, fmt.Sprint(times, decoder.HasUpdateIDs()))
}

func TestARecordThatManyRoundsNeedIsNotParsedForEach(t *testing.T) {
	var objects strings.Builder
	for i := range 100 {
		fmt.Fprintf(&objects, `{"client_id": "c%d", "time": %d, "w": [%d, 2]}, {"update_id": 1, "time": "03/04/2026"}, `, i, i, i)
	}
	text := []byte("[" + objects.String() + "]")
	file, err := os.Open("../internal/format/avro/testdata/null.avro")
	require.NoError(t, err)
	defer file.Close()
	var container avro.Record
	require.NoError(t, avro.EachDatum(file, func(datum avro.Datum) error {
		for range 20 {
			container.Add(datum)
		}
		return nil
	}))
	values := [][]byte{text, reading.OnJSON([]byte(`{"date_order":"dmy"}`), text), reading.OnJSON([]byte(`{"columns":{"time":"at_ms"}}`), container.Take())}

	parsed := 0
	used := schemas.NewDecoderFor(reading.Settings{})
	counted := schemas.NewDecoderFor(reading.Settings{Formats: []cell.Format{countedJSON{parsed: &parsed}}})
	for _, step := range []int{1, 2, 3, 7, 1, 50} {
		for _, value := range values {
			require.Equal(t, describeRows(t, schemas.NewDecoderFor(reading.Settings{}), value, step), describeRows(t, used, value, step))
		}
		describeRows(t, counted, text, step)
	}
	require.Equal(t, 3, parsed)
}
