package avro

import (
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/testkit/celltest"
)

// rowsOf reads a file by way of the records that it is cut into.
func rowsOf(file []byte) (spelled []string, err error) {
	var record Record
	var rows cell.Rows
	flush := func() error { return Containers{}.NewDecoder().Decode(record.Take(), &rows) }
	err = EachDatum(bytes.NewReader(file), func(d Datum) (err error) {
		if !record.Fits(d) {
			err = flush()
		}
		record.Add(d)
		return err
	})
	if err == nil && record.Size() > 0 {
		err = flush()
	}
	return celltest.Spell(&rows), err
}

func samples(t require.TestingT) map[string][]byte {
	paths, err := filepath.Glob("testdata/*.avro")
	require.NoError(t, err)
	require.Len(t, paths, 6)
	files := map[string][]byte{}
	for _, path := range paths {
		files[path], err = os.ReadFile(path)
		require.NoError(t, err)
	}
	return files
}

func TestFastavrosFilesReadAlikeInEveryCodec(t *testing.T) {
	const row = "ok=true n=-9223372036854775808 x=0.5 id='00000000-0000-0000-0000-000000000007' price=-1125e-3 day=2026-03-14 " +
		"clock_ms=09:58:01.234 clock_us=09:58:01.234567 at_ms=2026-03-14T09:58:01.234Z local_us=2026-03-14T09:58:01.234567Z " +
		"at_ns=2026-03-14T09:58:01.234567891Z either='text' grid=[2 2][1 2 3 4] metrics/loss=0.25"
	for path, file := range samples(t) {
		rows, err := rowsOf(file)
		require.NoError(t, err, path)
		assert.Equal(t, []string{row, row, row}, rows, path)
		for cut := 1; cut < 60; cut += 7 {
			_, err := rowsOf(file[:len(file)-cut])
			require.ErrorContains(t, err, "block 2 of the Avro file", path)
		}
	}
}

func container(schema, codec string, datums int, block []byte) []byte {
	sync := make([]byte, syncSize)
	return datum([]byte(Magic), 2, schemaKey, schema, codecKey, codec, 0, sync, datums, string(block), sync)
}

func TestRowsOfManyNullsStayWithinARecordsLimits(t *testing.T) {
	schema := `{"type": "record", "name": "R", "fields": [` + strings.Repeat(`{"name": "n", "type": "null"}, `, 40) + `{"name": "v", "type": "int"}]}`
	rows, err := rowsOf(container(schema, noCodec, 2000, make([]byte, 2000)))
	require.NoError(t, err)
	assert.Len(t, rows, 2000)
}

func TestWithoutRows(t *testing.T) {
	record, err := WithoutRows(container(withField(`"null"`), noCodec, 3, datum(1, 2, 3)), 2)
	require.NoError(t, err)
	rows, err := rowsOf(record)
	require.NoError(t, err)
	assert.Equal(t, []string{"end=3"}, rows)
}

func TestHostileFilesAreRefused(t *testing.T) {
	var bomb bytes.Buffer
	writer, err := zstd.NewWriter(&bomb, zstd.WithEncoderLevel(zstd.SpeedFastest))
	require.NoError(t, err)
	_, err = io.Copy(writer, io.MultiReader(bytes.NewReader(datum(1<<40)), strings.NewReader(strings.Repeat("a", maxRecord))))
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	text := withField(`"string"`)
	for want, file := range map[string][]byte{
		"a row has more than 16 MiB":   container(text, "zstandard", 1, bomb.Bytes()),
		"window size exceeded":         container(text, "zstandard", 1, []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 20 << 3, 1, 0, 0}),
		"Snappy block has more than":   container(text, "snappy", 1, []byte{0xff, 0xff, 0xff, 0xff, 0x07, 0, 0, 0, 0}),
		"its checksum is wrong":        container(text, "snappy", 1, []byte{0, 1, 2, 3, 4}),
		"its rows hold no data":        container(`{"type": "record", "name": "R", "fields": []}`, noCodec, math.MaxInt64, nil),
		"more data than its count":     container(text, noCodec, 1, datum("a", 1, "b", 2)),
		"count or size is damaged":     container(text, noCodec, -1, nil),
		`the Avro codec "lzo" is none`: container(text, "lzo", 1, nil),
		"the Avro header is damaged":   datum([]byte(Magic), math.MaxInt64),
		"the Avro schema is not JSON":  container("{", noCodec, 0, nil),
	} {
		_, err := rowsOf(file)
		require.ErrorContains(t, err, want)
	}
}

func TestARecordsContainerIsBounded(t *testing.T) {
	decoder := Containers{}.NewDecoder()
	err := decoder.Decode(samples(t)["testdata/xz.avro"], new(cell.Rows))
	require.ErrorContains(t, err, "must not be compressed")
	err = decoder.Decode(container(`{"type": "record", "name": "R", "fields": []}`, noCodec, math.MaxInt64, nil), new(cell.Rows))
	require.ErrorIs(t, err, cell.ErrTooLarge)
}

func FuzzFile(f *testing.F) {
	for _, file := range samples(f) {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		var whole cell.Rows
		wholeErr := Containers{}.NewDecoder().Decode(file, &whole)
		if rows, err := rowsOf(file); err == nil && wholeErr == nil {
			require.Equal(t, celltest.Spell(&whole), rows)
		}
	})
}
