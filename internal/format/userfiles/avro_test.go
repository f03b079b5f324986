package userfiles

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/avro"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/schemas"
)

func TestAnAvroFileReadsWithItsLogicalTypes(t *testing.T) {
	file, err := os.ReadFile("../avro/testdata/snappy.avro")
	require.NoError(t, err)
	columns := Columns{ClientID: "id", Time: "at_ms", Names: []string{"price", "metrics/loss"}, Portable: true}
	all := records(t, "a.avro", string(file), columns)
	want := "00000000-0000-0000-0000-000000000007 2026-03-14T09:58:01.234Z -1.125 0.25"
	assert.Equal(t, []string{want, want, want}, measured(t, reading.Settings{}, columns.Names, all))

	rest, err := WithoutRows(all[0], 2)
	require.NoError(t, err)
	assert.Equal(t, []string{want}, measured(t, reading.Settings{}, columns.Names, [][]byte{rest}))

	rows := 0
	require.NoError(t, EachRow(strings.NewReader(string(file)), "a.avro", Columns{}, func(names []string, _ []cell.Value, _ cell.Layout) error {
		rows++
		assert.Contains(t, names, "at_ns")
		return nil
	}))
	assert.Equal(t, 3, rows)
}

// avroFile has one block of rows whose update_id and note are text.
func avroFile(count int, id func(row int) string, note string) string {
	text := func(s string) string { return string(binary.AppendVarint(nil, int64(len(s)))) + s }
	var block strings.Builder
	for row := range count {
		block.WriteString(text(id(row)) + text(note))
	}
	schema := `{"type": "record", "name": "R", "fields": [{"name": "update_id", "type": "string"}, {"name": "note", "type": "string"}]}`
	sync := strings.Repeat("s", 16)
	return "Obj\x01\x02" + text("avro.schema") + text(schema) + "\x00" + sync + string(binary.AppendVarint(nil, int64(count))) + text(block.String()) + sync
}

func TestAnAvroBlockIsCutBetweenUploadsAndWithinATopicsLimits(t *testing.T) {
	rowsOfEach := func(file string) (counts []int) {
		for _, record := range records(t, "a.avro", file, Columns{}) {
			rows, err := schemas.NewDecoder().Decode(nil, record)
			require.NoError(t, err)
			counts = append(counts, rows)
		}
		return counts
	}
	inThrees := func(row int) string { return fmt.Sprint(row / 3) }
	assert.Equal(t, []int{3, 3, 1}, rowsOfEach(avroFile(7, inThrees, strings.Repeat("n", recordSize))))

	const count = cell.MaxCells / 2
	counts := rowsOfEach(avroFile(count, func(int) string { return "u" }, ""))
	require.Len(t, counts, 2)
	assert.Equal(t, count, counts[0]+counts[1])
}

func TestAnAvroRowPastATopicsLimitsIsStillRead(t *testing.T) {
	text := func(s string) string { return string(binary.AppendVarint(nil, int64(len(s)))) + s }
	const count = cell.MaxItems + 1
	schema := `{"type": "record", "name": "R", "fields": [{"name": "w", "type": {"type": "array", "items": "float"}}]}`
	sync, row := strings.Repeat("s", 16), string(binary.AppendVarint(nil, count))+strings.Repeat("\x00\x00\xc0\x3f", count)+"\x00"
	all := records(t, "a.avro", "Obj\x01\x02"+text("avro.schema")+text(schema)+"\x00"+sync+"\x02"+text(row)+sync, Columns{})
	decoder, u := schemas.NewDecoder(), new(schemas.Update)
	_, err := decoder.Decode([]byte("key"), all[0])
	require.NoError(t, err)
	require.NoError(t, decoder.Row(0, u))
	assert.Equal(t, schemas.Float32, u.Variables[0].DType)
	assert.True(t, string(u.Variables[0].Data) == strings.Repeat("\x00\x00\xc0\x3f", count))
}

func TestALargeRowKeepsTheMeaningOfEachAvroType(t *testing.T) {
	file, err := os.ReadFile("../avro/testdata/null.avro")
	require.NoError(t, err)
	var asArrow [][]byte
	large := avroCutter{examiner: examiner{out: newOutput(Columns{}, func(record []byte) error {
		asArrow = append(asArrow, record)
		return nil
	})}}
	require.NoError(t, avro.EachDatum(bytes.NewReader(file), large.addLarge))
	names := large.names
	require.Greater(t, len(names), 8)
	assert.Equal(t, measured(t, reading.Settings{}, names, records(t, "a.avro", string(file), Columns{})), measured(t, reading.Settings{}, names, asArrow))
}
