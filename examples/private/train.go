package main

import (
	"bytes"
	cryptorand "crypto/rand"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
)

// fleet is the simulated devices, and the config of their pipeline.
type fleet struct {
	configFile string
	// overrides change the config in every run.
	overrides []string
	devices   int
	examples  []example
}

// run is what one training has released.
type run struct {
	model   *weights
	epsilon float64
	// Each round's loss as it was released, and as only a simulation can know it.
	releasedLoss, trueLoss []float64
	// The deviations of the noise that a round draws for the sum of gradients, and for the mean loss.
	noiseStddev, lossStddev float64
}

func (f fleet) rounds() (int64, error) {
	parts, err := f.load(nil)
	return parts.Devices.Stop.Rounds, err
}

// train runs the pipeline to its last round. The seed deals the examples.
// It cannot fix the noise, since each new pipeline draws its own.
func (f fleet) train(seed uint64, overrides ...string) (run, error) {
	parts, err := f.load(overrides)
	if err != nil {
		return run{}, err
	}
	if parts.Devices.Stop.Rounds == 0 {
		return run{}, fmt.Errorf("%s must have stop.rounds", f.configFile)
	}
	result := run{model: new(weights)}
	parts.Model = result.model.model()
	driver, err := pipeline.NewDriver(parts)
	if err != nil {
		return run{}, err
	}
	defer driver.Close()

	shares := f.deal(seed)
	// Devices take turns, which keeps each one's rounds as far apart as they can be.
	next := 0
	for round := int64(1); round <= parts.Devices.Stop.Rounds; round++ {
		updates := make([]schemas.ClientUpdate, parts.Rounds.Goal)
		var meanLoss float64
		for i := range updates {
			gradient, loss := result.model.gradient(shares[next])
			updates[i] = schemas.ClientUpdate{
				ClientID:  fmt.Sprint("device-", next),
				Round:     round,
				Variables: gradient.model(),
				Metrics:   map[string]float64{"loss": loss},
			}
			meanLoss += loss / float64(len(updates))
			next = (next + 1) % f.devices
		}
		release, err := playRound(driver, round, updates)
		if err != nil {
			return run{}, fmt.Errorf("round %d: %w", round, err)
		}
		result.model = weightsOf(release.Model[variable])
		// These are absent with privacy off.
		result.epsilon, _ = release.Stats["epsilon"].(float64)
		result.noiseStddev, _ = release.Stats["noise_stddev"].(float64)
		result.lossStddev, _ = release.Stats["metrics_stddev/loss"].(float64)
		result.releasedLoss = append(result.releasedLoss, release.Metrics["loss"])
		result.trueLoss = append(result.trueLoss, meanLoss)
	}
	return result, nil
}

// load reads the config, with a new secret.
func (f fleet) load(overrides []string) (pipeline.Config, error) {
	dir, err := os.MkdirTemp("", "private")
	if err != nil {
		return pipeline.Config{}, err
	}
	defer os.RemoveAll(dir)
	secretFile := filepath.Join(dir, "noise.secret")
	secret := []byte(cryptorand.Text() + cryptorand.Text())
	if err := os.WriteFile(secretFile, secret, 0o600); err != nil {
		return pipeline.Config{}, err
	}
	cfg, err := config.Load(f.configFile, slices.Concat(f.overrides, overrides, []string{"privacy.secret_file=" + secretFile})...)
	if err != nil {
		return pipeline.Config{}, err
	}
	return cfg.Offline(config.Options{Logger: slog.New(slog.DiscardHandler)})
}

// deal gives each device an equal, random share of the examples.
func (f fleet) deal(seed uint64) [][]example {
	shuffled := slices.Clone(f.examples)
	rand.New(rand.NewPCG(seed, 0)).Shuffle(len(shuffled), func(i, j int) {
		shuffled[i], shuffled[j] = shuffled[j], shuffled[i]
	})
	return slices.Collect(slices.Chunk(shuffled, len(shuffled)/f.devices))
}

// playRound sends a round's updates, and gives its release as a device would read it.
func playRound(driver *pipeline.Driver, round int64, updates []schemas.ClientUpdate) (schemas.Release, error) {
	if err := driver.Send(0, updates...); err != nil {
		return schemas.Release{}, err
	}
	if rejected := driver.Rejected(); len(rejected) > 0 {
		return schemas.Release{}, fmt.Errorf("an update was rejected as %s", rejected[0].Reason)
	}
	releases := driver.Releases()
	if int64(len(releases)) != round {
		return schemas.Release{}, fmt.Errorf("the pipeline has released only %d rounds", len(releases))
	}
	var encoded bytes.Buffer
	if err := schemas.WriteRelease(&encoded, round, releases[round-1].Value); err != nil {
		return schemas.Release{}, err
	}
	return schemas.ReadRelease(encoded.Bytes())
}
