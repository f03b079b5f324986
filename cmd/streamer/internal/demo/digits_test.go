package demo

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func TestSharesAreSkewedAndApartFromTheHeldOutImages(t *testing.T) {
	data, err := loadDataset()
	require.NoError(t, err)
	total, twoDigits := len(data.test), 0
	for _, share := range data.shares {
		digits := map[int]bool{}
		for _, held := range share {
			digits[held.label] = true
			require.False(t, slices.Contains(data.test, held))
		}
		if len(digits) <= 2 {
			twoDigits++
		}
		total += len(share)
	}
	assert.Equal(t, 1797, total)
	assert.Greater(t, twoDigits, 80)
}

func TestADeviceLearnsItsOwnImagesButNotTheTask(t *testing.T) {
	data, err := loadDataset()
	require.NoError(t, err)
	update := data.play(new(classifier), 1, new(Mishaps))[0]
	assert.InDelta(t, math.Log(classes), update.Metrics["loss"], 1e-12)
	trained, err := classifierFrom(update.Variables)
	require.NoError(t, err)

	bestOwn := 0.0
	for _, share := range data.shares {
		_, accuracy := trained.evaluate(share)
		bestOwn = max(bestOwn, accuracy)
	}
	_, heldOutAccuracy := trained.evaluate(data.test)
	assert.Greater(t, bestOwn, 0.9)
	assert.Less(t, heldOutAccuracy, 0.4)
}

func TestMishapsCountWhatIsSent(t *testing.T) {
	data, err := loadDataset()
	require.NoError(t, err)
	var counted, seen Mishaps
	for round := range int64(5) {
		clients := map[string]bool{}
		for _, update := range data.play(new(classifier), round+1, &counted) {
			if clients[update.ClientID] {
				seen.Resent++
			}
			if slices.ContainsFunc(update.Variables["kernel"].Floats(), math.IsNaN) {
				seen.SentNaN++
			}
			clients[update.ClientID] = true
		}
		seen.DroppedOut += deviceCount - len(clients)
	}
	assert.Equal(t, seen, counted)
	assert.Positive(t, min(seen.DroppedOut, seen.Resent, seen.SentNaN))
}

func TestDevicesRefuseAnotherModel(t *testing.T) {
	_, err := classifierFrom(schemas.Model{"kernel": schemas.Zeros(schemas.Float32, 3)})
	assert.ErrorContains(t, err, "not the demo's model")
}
