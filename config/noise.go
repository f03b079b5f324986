package config

import (
	"cmp"

	"github.com/fedstreamer/streamer/executor/privacy"
)

// The values of privacy.mechanism.
const (
	independent = "independent"
	correlated  = "blt"
	laplace     = "laplace"
)

// provisionalNoise lets the other settings be checked before the multiplier is worked out from them.
const provisionalNoise = 1e-3

// completeNoise works out what the file leaves open of the noise. It comes after the rounds,
// the rule and the devices have been checked.
func (c *Config) completeNoise() (err error) {
	if c.privacy.Settings == nil {
		return nil
	}
	settings := *c.privacy.Settings
	if err := c.rounds.CheckPeriod(settings.Period); err != nil {
		return c.locate(err)
	}
	if settings.BLT, err = c.correlation(); err != nil {
		return err
	}
	if !c.written("privacy.noise_multiplier") {
		if settings, err = c.calibrate(settings); err != nil {
			return err
		}
	}
	if settings.Period > 0 && settings.Releases() == 0 {
		return c.Errorf("privacy.noise_multiplier", "makes one window cost more than a period's budget, so none would ever show anything; raise it, or leave it out")
	}
	if settings == *c.privacy.Settings {
		return nil
	}
	c.usePrivacy(settings)
	return cmp.Or(c.completeAnalytics(), c.checkArithmetic())
}

// correlation is nil unless the mechanism is blt.
func (c *Config) correlation() (*privacy.BLT, error) {
	p := &c.privacy
	given := p.blt.Decay != nil || p.blt.Scale != nil
	switch {
	case p.mechanism != correlated && given:
		return nil, c.Errorf("privacy.blt", "needs privacy.mechanism: blt")
	case p.mechanism != correlated:
		return nil, nil
	case c.analytics != nil:
		return nil, c.Errorf("privacy.mechanism", "blt is for training, whose rounds add up; each window stands alone")
	}
	for _, key := range []string{"privacy.max_participations", "rounds.min_separation", "stop.rounds"} {
		if !c.written(key) {
			return nil, c.Errorf(key, "is required with privacy.mechanism: blt, whose noise is made for a schedule: "+
				"so many rounds (stop.rounds), of which a device joins so many (privacy.max_participations), so far apart (rounds.min_separation)")
		}
	}
	if given {
		return &privacy.BLT{Decay: p.blt.Decay, Scale: p.blt.Scale, MinSeparation: c.separation()}, nil
	}
	fitted, err := privacy.FitBLT(c.devices.Stop.Rounds, c.separation(), p.written.MaxParticipations)
	return fitted, c.locate(err)
}

func (c *Config) separation() int64 { return max(c.rounds.MinSeparation, 1) }

func (c *Config) calibrate(settings privacy.Settings) (privacy.Settings, error) {
	releases, evaluations := c.plannedReleases(settings)
	if releases == 0 {
		sets := "stop.rounds"
		if c.analytics != nil {
			sets = "privacy.period"
		}
		return settings, c.Errorf("privacy.noise_multiplier", "is required, unless %s or privacy.max_participations says how many releases epsilon must cover", sets)
	}
	settings, err := settings.WithNoiseFor(releases, evaluations)
	return settings, c.locate(err)
}

// plannedReleases gives the most that a device can be charged for, or 0 if there is no end to them.
func (c *Config) plannedReleases(settings privacy.Settings) (releases, evaluations int64) {
	limit := int64(settings.MaxParticipations)
	if c.analytics != nil {
		return leastPositive(c.windowsInPeriod(), limit), 0
	}
	releases = c.devices.Stop.Rounds
	if e := c.devices.Evaluation; e != nil {
		evaluations = ceilDivide(releases, cmp.Or(e.Every, 1))
	}
	switch {
	case limit == 0:
		return releases, evaluations
	case settings.BLT != nil:
		return releases, min(evaluations, limit)
	default:
		return leastPositive(ceilDivide(releases, c.separation())+evaluations, limit), 0
	}
}

// windowsInPeriod counts those that have any part in one.
func (c *Config) windowsInPeriod() int64 {
	period := c.privacy.written.Period
	if period == 0 {
		return 0
	}
	return int64((period+c.rounds.Window)/cmp.Or(c.rounds.Slide, c.rounds.Window)) - 1
}

func ceilDivide(a, b int64) int64 { return (a + b - 1) / b }

// leastPositive takes 0 for no limit.
func leastPositive(a, b int64) int64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }
