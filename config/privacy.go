package config

import (
	"bytes"
	"errors"
	"io/fs"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/format/textfile"
)

// privacyState is the differential privacy of what is released.
type privacyState struct {
	// Settings is nil if privacy is off.
	Settings *privacy.Settings
	// SecretFile may be set with privacy off, for rounds that had it on.
	SecretFile string

	// The keys are read into these, whether or not privacy is enabled.
	written    privacy.Settings
	enabled    bool
	countNoise float64
	mechanism  string
	blt        privacy.BLT
	metrics    training.PrivateMetrics
}

func (c *Config) privacySettings() *setting {
	p := &c.privacy
	return switchSection("privacy", "Turns on differential privacy for each device. [Privacy](privacy.md) states the guarantee.", func() {},
		scalar("noise_multiplier", &p.written.NoiseMultiplier, number, "The noise's standard deviation, as a multiple of the most that one device can change a result. With `mechanism: laplace` it is the scale, and a window costs an ε of 1 over it.").implying("the least that `epsilon` allows"),
		scalar("epsilon", &p.written.Epsilon, number, "The ε that a device may lose over the pipeline's life, or in each `period`. No release may exceed it.").mandatory(),
		scalar("delta", &p.written.Delta, number, "The δ that goes with ε. Keep it well below one over the number of devices.").mandatory(),
		scalar("secret_file", &p.SecretFile, pathFrom(c.dir), "A file of at least 32 random bytes that keys the noise. It is required, except with `secure`, whose helper adds the noise."),
		scalar("max_participations", &p.written.MaxParticipations, integer[int](1), "How many rounds a device may count in, in all or in each `period`. Each device is then charged only for its own rounds.").implying("no limit"),
		scalar("period", &p.written.Period, duration, "For windows: the budget renews after this much event time, such as `1w`.").implying("it never renews"),
		scalar("mechanism", &p.mechanism, choice(independent, correlated, laplace), "`independent` is Gaussian noise. For windows, `laplace` has less error if a budget covers few of them. For training, `blt` is DP-FTRL, whose noise partly cancels between rounds. It needs `max_participations`, `rounds.min_separation` and `stop.rounds`.").withDefault(independent),
		section("blt", "The parameters of `mechanism: blt`, if not those that suit the schedule best.",
			scalars("decay", &p.blt.Decay, number, "θ: what each buffer keeps from one round to the next."),
			scalars("scale", &p.blt.Scale, number, "ω: how much of each buffer is taken off the noise."),
		),
		sections("metrics", &p.metrics.Clamp, "For training: the clients' metrics to release, as noised means. Others are withheld.", func(r *training.MetricRange) []*setting {
			return []*setting{
				scalar("metric", &r.Metric, anyText, "The metric.").mandatory(),
				scalar("min", &r.Min, number, "What lower values are raised to.").mandatory(),
				scalar("max", &r.Max, number, "What higher values are lowered to.").mandatory(),
			}
		}),
		scalar("metrics_share", &p.metrics.Share, positive, "The fraction of each round's cost that `metrics` take from the model.").implying("`0.05`"),
		scalar("clip_count_noise", &p.countNoise, number, "For adaptive clipping: the standard deviation of the noise on the count of unclipped updates.").implying("`rounds.goal` / 20"),
		scalar("enabled", &p.enabled, boolean, "`false` releases with no noise and no guarantee, but keeps the secret for computing earlier rounds again.").withDefault("true"),
	)
}

func (c *Config) completePrivacy() error {
	p := &c.privacy
	if c.written("privacy.epsilon") && p.SecretFile == "" && c.secure == nil {
		return c.Errorf("privacy.secret_file", "is required")
	}
	if !p.enabled {
		return nil
	}
	if !c.written("privacy.noise_multiplier") {
		p.written.NoiseMultiplier = provisionalNoise
	}
	if c.written("privacy.metrics_share") && p.metrics.Clamp == nil {
		return c.Errorf("privacy.metrics_share", "needs privacy.metrics")
	}
	p.written.Laplace = p.mechanism == laplace
	c.usePrivacy(p.written)
	return c.locate(p.written.Check())
}

func (c *Config) privacyIsSwitchedOff() bool {
	return c.written("privacy.epsilon") && !c.privacy.enabled
}

func (c *Config) usePrivacy(settings privacy.Settings) {
	p := &c.privacy
	p.Settings = &settings
	c.training.Privacy = &training.Privacy{Settings: settings, Clients: c.rounds.Goal, ClipCountNoise: p.countNoise}
	if p.metrics.Clamp != nil {
		c.training.Privacy.Metrics = &p.metrics
	}
}

const maxSecretFile = 64 << 10

// secret reads privacy.secret_file. It gives the zero Secret if the config has none.
func (c *Config) secret() (privacy.Secret, error) {
	path := c.privacy.SecretFile
	if path == "" {
		return privacy.Secret{}, nil
	}
	secret, err := readSecret(path)
	if errors.Is(err, fs.ErrNotExist) {
		return secret, c.Errorf("privacy.secret_file", "%s does not exist; put it back, or for a new pipeline save the output of `openssl rand -hex 32` there", path)
	} else if err != nil {
		return secret, c.Errorf("privacy.secret_file", "%v", err)
	}
	return secret, nil
}

func readSecret(path string) (privacy.Secret, error) {
	data, err := textfile.ReadSmall(path, maxSecretFile)
	if err != nil {
		return privacy.Secret{}, err
	}
	// A secret in text stays the same however an editor saves it.
	if text, err := textfile.Decode(data); err == nil {
		if trimmed := bytes.TrimSpace([]byte(text)); !bytes.ContainsFunc(trimmed, notPlainText) {
			data = trimmed
		}
	}
	return privacy.NewSecret(data)
}

func notPlainText(r rune) bool { return r > '~' || (r < ' ' && r != '\n') }
