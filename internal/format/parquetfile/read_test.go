package parquetfile

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/arrowjson"
)

// fixture reads what interop/fixtures/writer_files.py wrote.
func fixture(t testing.TB, name string) []byte {
	data, err := os.ReadFile(filepath.Join("../testdata", name))
	require.NoError(t, err)
	return data
}

func allFixtures(t testing.TB) (files [][]byte) {
	paths, err := filepath.Glob("../testdata/*.parquet")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		files = append(files, fixture(t, filepath.Base(path)))
	}
	return files
}

func sectionOf(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func appendJSON(rows *[]string, part []byte) error {
	return arrowjson.Rows(part, func(row []byte) error {
		*rows = append(*rows, strings.TrimSpace(string(row)))
		return nil
	})
}

func rowsOf(t *testing.T, name string, partSize int) (rows []string) {
	t.Helper()
	require.NoError(t, Read(sectionOf(fixture(t, name)), partSize, func(part []byte) error { return appendJSON(&rows, part) }), name)
	return rows
}

func TestFilesOfRealWriters(t *testing.T) {
	updates := []string{
		`{"client_id":"a","kind":"x","w":[1,2]}`, `{"client_id":"b","kind":"y","w":[3,4]}`, `{"client_id":"c","kind":"x","w":[5,6.5]}`,
	}
	nulls := []string{`{"x":null,"s":null}`, `{"x":null,"s":null}`}
	for name, want := range map[string][]string{
		"updates.pyarrow": updates, "updates.polars": updates, "updates.pandas": updates, "updates.duckdb": updates,
		"empty-pages.snappy": nulls, "empty-pages.gzip": nulls, "empty-pages.zstd": nulls,
		"tensors":     {`{"w":[[1,2]],"grid":[[0,1],[2,3]]}`},
		"int96":       {`{"time":"2026-03-01T09:58:00.25Z"}`, `{"time":"9999-12-31T00:00:00Z"}`},
		"range-index": {`{"x":0.5,"client_id":10}`, `{"x":1.5,"client_id":12}`, `{"x":2.5,"client_id":14}`},
		"encodings":   {`{"n":7,"x":0.5,"s":"ab","b":true}`, `{"n":null,"x":null,"s":null,"b":null}`, `{"n":-1,"x":2,"s":"abc","b":false}`},
		"types.duckdb": {`{"huge":12,"small":-1.25,"medium":3.5,"uuid":"00112233-4455-6677-8899-aabbccddeeff",` +
			`"time":"09:58:01","at":"2026-03-01T09:58:00.25Z","enum":"x","lists":[[1,2],[]]}`},
	} {
		for _, partSize := range []int{1, 1 << 20} {
			assert.Equal(t, want, rowsOf(t, name+".parquet", partSize), name)
		}
	}
}

func TestEveryTypeReadsAsItDoesInArrow(t *testing.T) {
	var want []string
	require.NoError(t, appendJSON(&want, fixture(t, "types.pyarrow.arrows")))
	assert.Equal(t, want, rowsOf(t, "types.pyarrow.parquet", 1<<20))
}

func TestManyBools(t *testing.T) {
	rows := rowsOf(t, "bools.parquet", 8000)
	require.Len(t, rows, 40_000)
	for i, row := range rows {
		require.Equal(t, i%3 == 0, row == `{"b":true}`, i)
	}
}

var errEnough = errors.New("enough")

// readSmall has limits that suit the size of the fixtures.
func readSmall(t *testing.T, data []byte) {
	r, parts := reader{input: sectionOf(data), pages: pageMemory{budget: heapForPages, maxPage: 1 << 20, maxRow: 1 << 20}}, 0
	err := r.read(1<<12, func([]byte) error {
		if parts++; parts > 3 {
			return errEnough
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnough) {
		require.ErrorContains(t, err, "the Parquet file")
	}
}

func TestDamageIsAnErrorAndCostsLittle(t *testing.T) {
	for _, name := range []string{"encodings", "updates.polars", "updates.duckdb", "empty-pages.zstd"} {
		data := fixture(t, name+".parquet")
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for i := range data {
			for _, flip := range []byte{0x01, 0xFF} {
				data[i] ^= flip
				readSmall(t, data)
				data[i] ^= flip
			}
		}
		runtime.ReadMemStats(&after)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(len(data))<<20, name)
		assert.ErrorContains(t, Read(sectionOf(data[:len(data)-1]), 1, nil), "damaged or cut short")
	}
}

func FuzzRead(f *testing.F) {
	for _, data := range allFixtures(f) {
		f.Add(data)
	}
	f.Fuzz(readSmall)
}
