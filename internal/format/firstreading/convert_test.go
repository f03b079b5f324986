package firstreading

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/arrowjson"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/schemas"
)

var mapped = &reading.Settings{Mapping: reading.Mapping{ClientID: "device", Time: "ts", Weight: "n"}}

func TestJSONBecomesArrow(t *testing.T) {
	record, err := Convert([]byte(`{"Device": 7, "ts": "03/04/2026", "n": "1,5", "V": "2", "metrics": {"loss": "1"}, "w": [[1, 2], ["3", 4]]}
		{"ts": "25/04/2026"}`), mapped, false)
	require.NoError(t, err)
	var rows []string
	require.NoError(t, arrowjson.Rows(record, func(row []byte) error {
		rows = append(rows, string(row))
		return nil
	}))
	require.Len(t, rows, 2)
	assert.JSONEq(t, `{"client_id":"7","time":"2026-04-03T00:00:00Z","weight":1.5,"V":"2","metrics/loss":1,"w":[[1,2],[3,4]]}`, rows[0])
}

func TestARecordIsRejectedWhole(t *testing.T) {
	var sparse strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&sparse, `{"c%d":1}`, i)
	}
	for value, want := range map[string]schemas.Reason{
		`{"w": [1, 2`: schemas.ReasonMalformed, `[]`: schemas.ReasonMalformed, "junk": schemas.ReasonMalformed,
		`{"w": 1, "w": 2}`: schemas.ReasonSchema, `[{"w": 1}, {"w": [1]}]`: schemas.ReasonSchema,
		`{"w": ` + strings.Repeat("[", 100): schemas.ReasonTooLarge, sparse.String(): schemas.ReasonTooLarge,
	} {
		_, err := Convert([]byte(value), mapped, false)
		var rejection *schemas.Rejection
		require.ErrorAs(t, err, &rejection, "%.40s", value)
		assert.Equal(t, want, rejection.Reason, "%.40s", value)
	}
	_, err := Convert([]byte(sparse.String()), mapped, true)
	assert.NoError(t, err, "it may have counted before there was that limit")
}

func FuzzConvert(f *testing.F) {
	f.Add([]byte(`[{"device":"a","ts":"3 Mar 2026 1:00 pm","m":{"x":[[1,NaN],[]],"y":null}},{"device":2,"n":"1,5"}]`))
	seeds, err := filepath.Glob("../../../schemas/testdata/pyarrow/*/*")
	require.NoError(f, err)
	for _, path := range seeds {
		if data, err := os.ReadFile(path); err == nil && len(data) < 8<<10 {
			f.Add(data)
		}
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		if _, err := Convert(value, &reading.Settings{Mapping: reading.Mapping{ClientID: "device", Time: "ts", Weight: "round"}}, false); err != nil {
			require.IsType(t, new(schemas.Rejection), err)
		}
	})
}
