package setup

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/convert"
)

func TestCompleteRefusesBadColumns(t *testing.T) {
	_, err := Env{Source: sources.NewMemory(1), Rounds: rounds.Settings{Goal: 1}, Columns: convert.Columns{Decimal: ","}}.Complete()
	assert.EqualError(t, err, "source.columns.decimal: must be point or comma")
}
