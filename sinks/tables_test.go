package sinks_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/arrowjson"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// regions is a window's value, with a row for each name.
func regions(names ...any) map[string]any {
	counts := make([]any, len(names))
	for i := range counts {
		counts[i] = int64(i)
	}
	table := schemas.Table{Columns: []schemas.TableColumn{
		{Name: "region", Type: schemas.TextCell, Values: names}, {Name: "count", Type: schemas.IntCell, Values: counts},
	}}
	return map[string]any{"metrics": map[string]any{"q": table}, "stats": map[string]any{"clients": 5}}
}

func reopened(t *testing.T, sink *sinks.CSVFile, path string) *sinks.CSVFile {
	require.NoError(t, sink.Close())
	sink = must(sinks.NewCSVFile(path, sinks.CSVOptions{}))
	t.Cleanup(func() { sink.Close() })
	return sink
}

func TestCSVHasARowForEachGroupAndRemembersEmptyWindows(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.csv")
	sink := must(sinks.NewCSVFile(path, sinks.CSVOptions{}))
	release(t, sink, regions(), 1)
	assert.Equal(t, "key,region,count\r\n", string(must(os.ReadFile(path))))
	release(t, sink, regions("=eu", nil), 2)
	release(t, sink, regions(), 3)
	release(t, sink, regions(), 4)
	sink = reopened(t, sink, path)
	assert.EqualValues(t, 4, highestOf(t, sink))
	release(t, sink, regions("a,b", "us"), 5)
	assert.Equal(t, "key,region,count\r\n2,'=eu,0\r\n2,,1\r\n5,\"a,b\",0\r\n5,us,1\r\n", string(must(os.ReadFile(path))))
	assert.NoFileExists(t, filepath.Join(filepath.Dir(path), ".results.csv.note"))
}

func TestCSVCutAnywhereInAWindowGetsItOnce(t *testing.T) {
	const before, window = "key,region,count\r\n1,eu,0\r\n", "12,eu,0\r\n12,us,1\r\n"
	for cut := range len(window) + 1 {
		dir := t.TempDir()
		path := filepath.Join(dir, "results.csv")
		require.NoError(t, os.WriteFile(path, []byte(before+window[:cut]), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(dir, ".results.csv.note"), []byte(`{"version":1,"key":12,"last_row":1,"highest":1}`), 0o600))
		logger, _ := capturedLog()
		sink := must(sinks.NewCSVFile(path, sinks.CSVOptions{Logger: logger}))
		require.EqualValues(t, 1, highestOf(t, sink), "cut at %d", cut)
		release(t, sink, regions("eu", "us"), 12)
		require.Equal(t, before+window, string(must(os.ReadFile(path))), "cut at %d", cut)
		require.EqualValues(t, 12, highestOf(t, reopened(t, sink, path)))
	}
}

func TestTableFiles(t *testing.T) {
	dir := t.TempDir()
	for _, format := range []sinks.TableFormat{sinks.Parquet, sinks.ArrowFile, sinks.JSONLines} {
		sink := must(sinks.NewTableFiles(dir, format))
		release(t, sink, regions("eu", nil), 1)
		release(t, sink, regions(), 2)
		assert.ErrorIs(t, sink.Release(t.Context(), map[string]any{"loss": 1}, 3), sinks.ErrUnsupportedValue)
		require.NoError(t, sink.Close())
		sink = must(sinks.NewTableFiles(dir, format))
		assert.EqualValues(t, 2, highestOf(t, sink))
		require.NoError(t, sink.Close())
	}
	lines := `{"round":1,"region":"eu","count":0}` + "\n" + `{"round":1,"region":null,"count":1}` + "\n"
	assert.Equal(t, lines, string(must(os.ReadFile(filepath.Join(dir, "release_1.jsonl")))))

	var printed bytes.Buffer
	require.NoError(t, arrowjson.Rows(must(os.ReadFile(filepath.Join(dir, "release_1.arrow"))), func(object []byte) error {
		printed.WriteString(string(object) + "\n")
		return nil
	}))
	assert.Equal(t, lines, printed.String())

	type row struct {
		Region *string `parquet:"region"`
		Count  int64   `parquet:"count,optional"`
	}
	assert.Equal(t, []row{{new("eu"), 0}, {nil, 1}}, must(parquet.ReadFile[row](filepath.Join(dir, "release_1.parquet"))))
}

func TestLogHasALineForEachGroup(t *testing.T) {
	logger, log := capturedLog()
	release(t, sinks.NewLogging(sinks.LoggingOptions{Logger: logger}), regions("eu", "us"), 1)
	assert.Equal(t, 2, bytes.Count(log.Bytes(), []byte("\n")))
	assert.Contains(t, log.String(), "value.region=us value.count=1")
}

func TestCSVTellsKeysApartAndLeavesNumbersAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.csv")
	// An earlier version guarded a negative key.
	require.NoError(t, os.WriteFile(path, []byte("key,region,count\r\n1,'-5,0\r\n"), 0o600))
	sink := must(sinks.NewCSVFile(path, sinks.CSVOptions{}))
	release(t, sink, regions("-5", nil, "", "-1.5e-7", "-5+1", "'-5", "+5"), 2)
	rows := []string{"1,'-5,0", "2,-5,0", "2,,1", `2,"",2`, "2,-1.5e-7,3", "2,'-5+1,4", "2,''-5,5", "2,'+5,6"}
	assert.Equal(t, "key,region,count\r\n"+strings.Join(rows, "\r\n")+"\r\n", string(must(os.ReadFile(path))))

	before := must(os.Stat(path))
	sink = reopened(t, sink, path)
	release(t, sink, regions(""), 3)
	assert.True(t, os.SameFile(before, must(os.Stat(path))), "the file is still appended to")

	release(t, sink, withColumns(regions(""), "mean"), 4)
	assert.Equal(t, "key,region,count,mean\r\n"+strings.Join(rows, ",\r\n")+",\r\n3,\"\",0,\r\n4,\"\",0,0.5\r\n", string(must(os.ReadFile(path))))
}

func TestCSVKeepsEmptyTextUnlessEveryCellWasQuoted(t *testing.T) {
	for saved, want := range map[string]string{
		"\ufeffkey;region;count\n1;\"\";0\n1;;1\n":             "1,\"\",0\r\n1,,1\r\n",
		"\"key\",\"region\",\"count\"\r\n1,\"\",0\r\n":         "1,,0\r\n",
		"key,region,count\r\n\"1\",\"\",\"0\"\r\n1,\"\",1\r\n": "1,,0\r\n1,\"\",1\r\n",
	} {
		path := filepath.Join(t.TempDir(), "results.csv")
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		sink := must(sinks.NewCSVFile(path, sinks.CSVOptions{}))
		release(t, sink, regions("eu"), 2)
		assert.Equal(t, "key,region,count\r\n"+want+"2,eu,0\r\n", string(must(os.ReadFile(path))))
		require.NoError(t, sink.Close())
	}
}
