package schemas_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/schemas"
)

// sharedText has one column, whose rows all point at one text.
func sharedText(t testing.TB, name, text string, rows int) []byte {
	texts, indices := array.NewStringBuilder(memory.DefaultAllocator), array.NewInt8Builder(memory.DefaultAllocator)
	texts.Append(text)
	indices.AppendValues(make([]int8, rows), nil)
	kind := &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: stringType}
	column := array.NewDictionaryArray(kind, indices.NewArray(), texts.NewArray())
	schema := arrow.NewSchema([]arrow.Field{{Name: name, Type: kind}}, nil)
	var stream bytes.Buffer
	writer := ipc.NewWriter(&stream, ipc.WithSchema(schema))
	require.NoError(t, writer.Write(array.NewRecord(schema, []arrow.Array{column}, int64(rows))))
	require.NoError(t, writer.Close())
	return stream.Bytes()
}

// Scanning the text for each row would take hours.
func TestALongTextThatRowsShareIsNotScannedForEach(t *testing.T) {
	for name, want := range map[string]string{"model/w": "too_large", "metrics/loss": "<nil>"} {
		decoder := schemas.NewDecoder()
		rows, err := decoder.Decode([]byte("key"), sharedText(t, name, strings.Repeat("#", 16<<20), 50_000))
		require.NoError(t, err)
		var u schemas.Update
		for row := range rows {
			err = decoder.Row(row, &u)
		}
		require.Contains(t, fmt.Sprint(err), want)
	}
}

var slowNumbers = []string{"1." + strings.Repeat("1", 1000) + "e-320", "1.1e-320", strings.Repeat("1", 310) + ".5"}

// Only a text that is parsed again could give another number after it has been overwritten.
func TestASlowNumberThatRowsShareIsParsedOnceInARecord(t *testing.T) {
	for _, text := range slowNumbers {
		decoder, record := schemas.NewDecoder(), sharedText(t, "metrics/loss", text, 2)
		loss := func(row int) string {
			var u schemas.Update
			require.NoError(t, decoder.Row(row, &u))
			return fmt.Sprint(u.Metrics[0])
		}
		_, err := decoder.Decode([]byte("key"), record)
		require.NoError(t, err)
		first := loss(0)
		record[bytes.Index(record, []byte(text))] = '-'
		require.Equal(t, first, loss(1))

		_, err = decoder.Decode([]byte("key"), record)
		require.NoError(t, err)
		require.NotEqual(t, first, loss(1))
	}
}

func BenchmarkSharedNumber(b *testing.B) {
	const rows = 10_000
	decoder, record, u := schemas.NewDecoder(), sharedText(b, "metrics/loss", slowNumbers[0], rows), new(schemas.Update)
	for row := 0; b.Loop(); row = (row + 1) % rows {
		if row == 0 {
			_, err := decoder.Decode([]byte("key"), record)
			require.NoError(b, err)
		}
		if err := decoder.Row(row, u); err != nil {
			b.Fatal(err)
		}
	}
}

// Its names are looked for among the columns of each row.
func TestAStampCannotNameAColumnThatNoRowMayHave(t *testing.T) {
	for length, want := range map[int]float64{1024: 1, 1025: 3} {
		stamp := fmt.Sprintf(`{"columns":{"weight":"n","round":%q}}`, strings.Repeat("r", length))
		u, err := readWith(t, reading.Settings{Mapping: reading.Mapping{Weight: "m"}}, false, reading.OnJSON([]byte(stamp), []byte(`{"n":1,"m":3}`)))
		require.NoError(t, err)
		require.Equal(t, want, u.Weight)
	}
}
