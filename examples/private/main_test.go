package main

import (
	"bytes"
	"compress/gzip"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/cryptotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// stripes gives noisy images in which the class brightens two rows, by way of Fashion-MNIST's files.
func stripes(t *testing.T, count int) []example {
	random := rand.New(rand.NewPCG(1, 2))
	images, labels := make([]byte, imagesHeader), make([]byte, labelsHeader)
	for n := range count {
		labels = append(labels, byte(n%classes))
		for pixel := range side * side {
			brightness := random.IntN(50)
			if pixel/side/2 == n%classes {
				brightness += 200
			}
			images = append(images, byte(brightness))
		}
	}
	dir := t.TempDir()
	for name, data := range map[string][]byte{"train-images-idx3-ubyte.gz": images, "train-labels-idx1-ubyte.gz": labels} {
		var zipped bytes.Buffer
		writer := gzip.NewWriter(&zipped)
		_, err := writer.Write(data)
		require.NoError(t, err)
		require.NoError(t, writer.Close())
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), zipped.Bytes(), 0o600))
	}
	examples, err := readExamples(dir, "train")
	require.NoError(t, err)
	return examples
}

// smallExperiment shortens the example's config to 12 rounds of 120 devices.
func smallExperiment(t *testing.T, rates ...float64) experiment {
	cryptotest.SetGlobalRandom(t, 1)
	examples := stripes(t, 1000)
	return experiment{
		fleet: fleet{
			configFile: "streamer.yaml", overrides: []string{"rounds.min_separation=3", "stop.rounds=12"},
			devices: 120, examples: examples[:600],
		},
		validation: examples[600:800], test: examples[800:],
		rates: rates, tuningSeeds: []uint64{1}, finalSeeds: []uint64{2},
		progress: io.Discard,
	}
}

func TestBothMechanismsLearnAtTheSameEpsilon(t *testing.T) {
	// The first rate is too low to move a float32. The second gets every image right, and so cannot be beaten.
	outcomes, err := smallExperiment(t, 1e-60, 40, 1e5).compare()
	require.NoError(t, err)
	require.Len(t, outcomes, 3)
	for _, o := range outcomes {
		assert.Greater(t, o.accuracies[0], 95.0, o.mechanism.name)
	}
	blt, independent, noiseless := outcomes[0].runs[0], outcomes[1].runs[0], outcomes[2].runs[0]
	for _, private := range []run{blt, independent} {
		assert.InDelta(t, 3.995, private.epsilon, 0.005)
		assert.Positive(t, private.lossStddev)
		assert.NotEqual(t, private.trueLoss, private.releasedLoss)
	}
	assert.Greater(t, blt.noiseStddev, independent.noiseStddev, "DP-FTRL draws more noise, and takes some back")
	assert.InDeltaSlice(t, noiseless.trueLoss, noiseless.releasedLoss, 1e-6)

	var report strings.Builder
	printAccuracies(&report, outcomes)
	printLosses(&report, outcomes)
	assert.Regexp(t, `(?s)blt +\w+ +40 +[34]\.\d{4} .*independent released \[\d`, report.String())

	outcomes[1].runs[0].epsilon *= 0.99
	assert.ErrorContains(t, checkEqualEpsilon(outcomes), "must release the same stats/epsilon")
}

func TestABestRateAtTheEdgeOfTheGridFails(t *testing.T) {
	_, err := smallExperiment(t, 1e-60, 40).tune(mechanisms[0])
	assert.ErrorContains(t, err, "40, is at the edge of the grid")
}
