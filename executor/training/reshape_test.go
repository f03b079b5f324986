package training_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/schemas"
)

func TestOnlyReplacedVariablesLoseTheirStateInAReshape(t *testing.T) {
	rule, err := training.New(training.Settings{
		Updates: "deltas", Optimizer: optimizer.Settings{Name: "sgd", Momentum: new(0.5)},
		Variables: []training.Variable{{Match: "*_seen", Sync: schemas.SynchronizationOnRead}},
	})
	require.NoError(t, err)
	half, count := schemas.Zeros(schemas.Float16, 1), schemas.Scalar(0.0)
	fresh, err := rule.Start(schemas.Model{"kept": half, "kept_seen": count, "new": half, "new_seen": count})
	require.NoError(t, err)
	saved := fresh.Save().(map[string]any)
	slots, wide := []any{schemas.NewTensor([]float64{3})}, schemas.NewTensor([]float32{1e-9})
	copies := map[string]any{"clients": []any{[]byte("a")}, "copies": []any{schemas.Scalar(2.0).Data}}
	saved["steps"], saved["missed"] = int64(7), map[string]any{"kept": int64(2)}
	saved["slots"], saved["wide"] = map[string]any{"kept": slots, "new": slots}, map[string]any{"kept": wide, "new": wide}
	saved["on_read"] = map[string]any{"kept_seen": copies, "new_seen": copies}
	trained, err := rule.Restore(saved)
	require.NoError(t, err)
	before := trained.Save()

	reshaped, err := rule.Restore(trained.(executor.Reshapable).SaveReshaped([]string{"new", "new_seen"}, schemas.Model{"new": half, "new_seen": count}))
	require.NoError(t, err)
	after := reshaped.Save().(map[string]any)
	assert.Equal(t, map[string]any{"kept": slots, "new": []any{schemas.NewTensor([]float64{0})}}, after["slots"])
	assert.Equal(t, map[string]any{"kept": wide}, after["wide"])
	assert.Equal(t, map[string]any{"kept_seen": copies, "new_seen": map[string]any{"clients": []any{}, "copies": []any{}}}, after["on_read"])
	assert.Subset(t, after["missed"], map[string]any{"kept": int64(2), "new": int64(7)})
	assert.Equal(t, before, trained.Save(), "a state never changes")
}
