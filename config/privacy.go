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
}

func (c *Config) privacySettings() *setting {
	p := &c.privacy
	return switchSection("privacy", "Turns on differential privacy for each device. [Privacy](privacy.md) states the guarantee.", func() {},
		scalar("noise_multiplier", &p.written.NoiseMultiplier, number, "The noise's standard deviation, as a multiple of the most that one device can change a result.").mandatory(),
		scalar("epsilon", &p.written.Epsilon, number, "The ε that a device may lose over the pipeline's life. The pipeline stops before a release that would exceed it.").mandatory(),
		scalar("delta", &p.written.Delta, number, "The δ that goes with ε. Keep it well below one over the number of devices.").mandatory(),
		scalar("secret_file", &p.SecretFile, pathFrom(c.dir), "A file of at least 32 random bytes that keys the noise. It is required, except with `secure`, whose helper adds the noise."),
		scalar("max_participations", &p.written.MaxParticipations, integer[int](1), "How many rounds a device may count in. Each device is then charged only for its own rounds.").implying("no limit"),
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
	p.Settings = &p.written
	c.training.Privacy = &training.Privacy{Settings: p.written, Clients: c.rounds.Goal, ClipCountNoise: p.countNoise}
	return c.locate(p.written.Check())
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
