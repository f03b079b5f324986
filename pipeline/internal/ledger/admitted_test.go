package ledger

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRunIsFourNumbersInJSON(t *testing.T) {
	want := Run{Offset: math.MaxInt64, Records: 2, Row: 0, Rows: 30}
	text, err := json.Marshal(want)
	require.NoError(t, err)
	assert.Equal(t, "[9223372036854775807,2,0,30]", string(text))
	for _, text := range []string{string(text), " [ 9223372036854775807 ,\n2, 0, 30 ] "} {
		var got Run
		require.NoError(t, json.Unmarshal([]byte(text), &got))
		assert.Equal(t, want, got)
	}
	for _, text := range []string{`[]`, `[1,1,1]`, `[1,1,1,1,1]`, `[1,0,1,1]`, `[-1,1,1,1]`, `[1,1,1,1.5]`, `[[1,1,1,1]]`, `"1,1,1,1]"`, `7`} {
		assert.Error(t, json.Unmarshal([]byte(text), new(Run)), text)
	}
}
