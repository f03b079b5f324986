package evaluation

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/schemas"
)

type oneThread struct{ executor.Totals }

func (oneThread) Parallel(tasks int, do func(int) error) (err error) {
	for task := 0; task < tasks && err == nil; task++ {
		err = do(task)
	}
	return err
}

func TestOtherDevicesGetOtherNoiseThoughTheirSumIsTheSame(t *testing.T) {
	secret, err := privacy.NewSecret(bytes.Repeat([]byte{1}, privacy.MinSecretSize))
	require.NoError(t, err)
	evaluated := &devices.Settings{Evaluation: &devices.Evaluation{Clamp: []devices.Range{{Metric: "loss", Max: 1}}}}
	rule := New(evaluated, &privacy.Settings{NoiseMultiplier: 0.01, Epsilon: 1, Delta: 1e-6})
	lossOf := func(clients ...string) any {
		form := &privateForm{settings: rule.settings, key: secret.Key("p", 1, rule)}
		sums := form.Zero()
		for _, client := range clients {
			report := &schemas.Update{ClientID: []byte(client), Columns: &schemas.Columns{Metrics: []string{"loss"}}, Metrics: []float64{0.5}}
			sums, err = form.Accumulate(sums, &executor.Input{Update: report})
			require.NoError(t, err)
		}
		result, err := form.Update(sums, oneThread{})
		require.NoError(t, err)
		return result.Metrics["loss"]
	}
	assert.Equal(t, lossOf("a", "b"), lossOf("b", "a"))
	assert.NotEqual(t, lossOf("a", "b"), lossOf("a", "c"))
}
