package demo

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/format/plan"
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
	loss, _ := new(classifier).evaluate(data.shares[0])
	assert.InDelta(t, math.Log(classes), loss, 1e-12)
	trained := new(classifier).trained(data.shares[0], 2, 0.1, rand.New(rand.NewPCG(1, 1)))
	_, ownAccuracy := trained.evaluate(data.shares[0])
	_, heldOutAccuracy := trained.evaluate(data.test)
	assert.Greater(t, ownAccuracy, 0.9)
	assert.Less(t, heldOutAccuracy, 0.4)
}

func TestHeldOutDevicesAreThoseOfTheConfigAndCanFillAnEvaluation(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, WriteFolder(dir, nil, nil))
	cfg, err := config.Load(ConfigPath(dir))
	require.NoError(t, err)
	data, err := loadDataset()
	require.NoError(t, err)
	var images []image
	evaluators := 0
	for _, held := range data.deal() {
		require.NotEqual(t, held.trains, plan.IsHeldOut(held.id, config.Get[float64](cfg, "evaluation.holdout")))
		if !held.trains {
			images, evaluators = append(images, held.images...), evaluators+1
		}
	}
	assert.Equal(t, data.test, images)
	assert.Greater(t, evaluators, config.Get[int](cfg, "evaluation.goal"))
}

func TestOneDevicePoisonsAndOnlyWithRoundsLeftToRecover(t *testing.T) {
	assert.False(t, newScenario(34).claimPoisoner(25))
	scenario := newScenario(35)
	assert.True(t, scenario.claimPoisoner(25))
	assert.False(t, scenario.claimPoisoner(25))
	assert.True(t, scenario.isPoisoned(25))
	assert.False(t, scenario.isPoisoned(26))
}

func TestDevicesRefuseAnotherModel(t *testing.T) {
	_, err := classifierFrom(schemas.Model{"kernel": schemas.Zeros(schemas.Float32, 3)})
	assert.ErrorContains(t, err, "not the demo's model")
}
