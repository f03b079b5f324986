package config

import (
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/executor/training"
)

// privacyState is the differential privacy of what is released.
type privacyState struct {
	// Settings is nil if privacy is off.
	Settings *privacy.Settings
	// SecretFile may be set with privacy off, for rounds that had it on.
	SecretFile string

	section *privacySection
}

type privacySection struct {
	privacy.Settings
	enabled    bool
	secretFile string
	countNoise float64
}

func (c *Config) privacySettings() []*setting {
	return []*setting{optionalSection("privacy", &c.privacy.section,
		"Turns on differential privacy for each device. [Privacy](privacy.md) states the guarantee.", func(p *privacySection) []*setting {
			return []*setting{
				scalar("noise_multiplier", &p.NoiseMultiplier, number, "The noise's standard deviation, as a multiple of the most that one device can change a result.").mandatory(),
				scalar("epsilon", &p.Epsilon, number, "The ε that a device may lose over the pipeline's life. The pipeline stops before a release that would exceed it.").mandatory(),
				scalar("delta", &p.Delta, number, "The δ that goes with ε. Keep it well below one over the number of devices.").mandatory(),
				scalar("secret_file", &p.secretFile, pathFrom(c.dir), "A file of at least 32 random bytes that keys the noise.").mandatory(),
				scalar("max_participations", &p.MaxParticipations, integer[int](1), "How many rounds a device may count in. Each device is then charged only for its own rounds.").implying("no limit"),
				scalar("clip_count_noise", &p.countNoise, number, "For adaptive clipping: the standard deviation of the noise on the count of unclipped updates.").implying("`rounds.goal` / 20"),
				scalar("enabled", &p.enabled, boolean, "`false` releases with no noise and no guarantee, but keeps the secret for computing earlier rounds again.").withDefault("true"),
			}
		})}
}

func (c *Config) completePrivacy() error {
	section := c.privacy.section
	if section == nil {
		return nil
	}
	c.privacy.SecretFile = section.secretFile
	if !section.enabled {
		return nil
	}
	if err := section.Check(); err != nil {
		return c.locate(err)
	}
	c.privacy.Settings = &section.Settings
	c.training.Privacy = &training.Privacy{Settings: section.Settings, Clients: c.rounds.Goal, ClipCountNoise: section.countNoise}
	return nil
}
