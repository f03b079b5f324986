package arrowipc_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/schemas"
)

const fixtures = "../../../schemas/testdata/pyarrow/"

// soundRows describes each row, or gives nil if any is rejected.
func soundRows(data []byte) (rows, ids []string) {
	decoder := schemas.NewDecoder()
	count, _ := decoder.Decode([]byte("key"), data)
	for row := range count {
		var u schemas.Update
		if decoder.Row(row, &u) != nil {
			return nil, nil
		}
		rows = append(rows, fmt.Sprint(string(u.ClientID), " ", u.Round, u.Weight, u.Time, *u.Columns, u.Variables, u.Metrics))
		ids = append(ids, string(u.UpdateID))
	}
	return rows, ids
}

func FuzzAppendCounterChangesNoOtherColumn(f *testing.F) {
	paths, err := filepath.Glob(fixtures + "*/*.arrow")
	require.NoError(f, err)
	require.NotEmpty(f, paths)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(f, err)
		if arrowipc.DeclaredExpansion(data) < 1<<20 {
			f.Add(data)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		require.GreaterOrEqual(t, arrowipc.DeclaredExpansion(data), int64(0))
		before, _ := soundRows(data)
		if before == nil || bytes.Contains(data, []byte("update_id")) {
			return
		}
		var out bytes.Buffer
		require.NoError(t, arrowipc.AppendCounter(&out, data, "update_id", 40, 1))
		after, ids := soundRows(out.Bytes())
		require.Equal(t, before, after)
		for row, id := range ids {
			require.Equal(t, strconv.Itoa(40+row), id)
		}
	})
}

func TestAnotherLibraryReadsTheAppendedCounter(t *testing.T) {
	for _, name := range []string{"batches", "file", "dictionary_zstd_file"} {
		data, err := os.ReadFile(fixtures + "same/" + name + ".arrow")
		require.NoError(t, err)
		var out bytes.Buffer
		require.NoError(t, arrowipc.AppendCounter(&out, data, "n", 5, 2))
		reader, err := ipc.NewReader(&out)
		require.NoError(t, err)
		var counted []int64
		for reader.Next() {
			columns := reader.Record().Columns()
			counted = append(counted, columns[len(columns)-1].(*array.Int64).Int64Values()...)
		}
		require.NoError(t, reader.Err())
		require.Equal(t, []int64{5, 7, 9}, counted, name)
	}
}
