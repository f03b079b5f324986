package config

import (
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"slices"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/internal/format/tlsfiles"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
)

// secureSection is secure aggregation.
type secureSection struct {
	Task, Helper, TokenFile string
	TLS                     tlsfiles.Files
}

func (c *Config) secureSettings() *setting {
	path := pathFrom(c.dir)
	return optionalSection("secure", &c.secure, "Turns on [secure aggregation](secure.md): devices mask their updates, and only a round's sum is unmasked.", func(s *secureSection) []*setting {
		return []*setting{
			scalar("task", &s.Task, path, "The file from `streamer task`, which the helper and every device pin too.").mandatory(),
			scalar("helper", &s.Helper, anyText, "The helper's URL. It must be https, except on loopback.").mandatory(),
			scalar("token_file", &s.TokenFile, path, "A file with the token that proves this pipeline to the helper."),
			section("tls", "For a helper with a private authority, or one that asks for a certificate.", clientTLSSettings(&s.TLS, path, "the helper's certificate", "the URL's host")...),
		}
	})
}

// completeSecure makes the checks that need no file.
func (c *Config) completeSecure() error {
	if c.secure == nil {
		return nil
	}
	switch {
	case c.analytics != nil:
		return c.Errorf("secure", "is for training: queries need to see each row")
	case c.readsFiles():
		return c.Errorf("secure", "needs a source of topics, since devices mask their updates for a release that they have fetched")
	case c.xla.Enabled():
		return c.Errorf("executor.backend", "xla cannot add masked updates; use native with secure")
	case c.devices.Evaluation != nil:
		return c.Errorf("evaluation", "cannot be used with secure, since each device's metrics would travel in the clear")
	case c.devices.Stop.Metric != "":
		return c.Errorf("stop.metric", "cannot be used with secure, since no metrics travel; use stop.rounds")
	case c.initialModel == "":
		return c.Errorf("model.init", "is required with secure, since the task lists the model's variables")
	}
	if err := (store.Helper{URL: c.secure.Helper}).Check(); err != nil {
		return c.locate(err)
	}
	rule, err := training.New(c.training)
	if err == nil {
		err = rule.CheckSecure()
	}
	return c.locate(err)
}

// NewTask gives the content of secure.task, which need not exist yet. The keys are as
// `streamer helper keygen` and `streamer enrol keygen` print them, and the second may be empty.
func (c *Config) NewTask(helperKey, enrolmentKey string) ([]byte, error) {
	if c.secure == nil {
		return nil, c.Errorf("secure", "is required, as in `secure: {task: task.json, helper: \"https://helper.example.org\"}`")
	}
	model, err := c.model()
	if err != nil {
		return nil, err
	}
	rule, err := training.New(c.training)
	if err != nil {
		return nil, c.locate(err)
	}
	from := c.taskFor(model)
	from.HelperKey, from.EnrolmentKey = helperKey, enrolmentKey
	task, err := rule.NewTask(from)
	if _, isSetting := errors.AsType[*schemas.SettingError](err); isSetting {
		err = c.locate(err)
	}
	return task, err
}

func (c *Config) taskFor(model schemas.Model) training.Task {
	r := c.rounds.WithDefaults()
	return training.Task{Name: c.name, Model: model.Specs(), Min: r.Min, Goal: r.Goal, MaxStaleness: r.MaxStaleness, Discount: r.Staleness == rounds.InverseSqrt}
}

// nativeRule has the task of secure.task, if that is set.
func (c *Config) nativeRule() (*training.Rule, error) {
	settings := c.training
	if c.secure != nil {
		var err error
		settings.Secure, err = textfile.ReadSmall(c.secure.Task, masking.MaxTaskBytes)
		if errors.Is(err, fs.ErrNotExist) || (err == nil && len(settings.Secure) == 0) {
			return nil, c.Errorf("secure.task", "%s is missing or empty; write it with `streamer task CONFIG --helper-key KEY`", c.secure.Task)
		} else if err != nil {
			return nil, c.Errorf("secure.task", "%v", err)
		}
	}
	rule, err := training.New(settings)
	return rule, c.locate(err)
}

// loadSecure holds the task against the model and the rounds, and says how to reach the helper.
func (c *Config) loadSecure(parts *pipeline.Config) error {
	s := c.secure
	if s == nil {
		return nil
	}
	rule, err := c.nativeRule()
	if err != nil {
		return err
	}
	if err := rule.CheckTask(c.taskFor(parts.Model)); err != nil {
		return c.locate(err)
	}
	if err := c.checkModelTopic(parts.Model); err != nil {
		return err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, err = s.TLS.Load(func(key string, problem error) error { return c.Errorf("secure.tls."+key, "%v", problem) })
	if err != nil {
		return err
	}
	parts.Helper = store.Helper{URL: s.Helper, Client: &http.Client{Transport: transport}}
	if s.TokenFile == "" {
		return nil
	}
	if parts.Helper.Token, err = textfile.ReadSecret(s.TokenFile); err != nil {
		return c.Errorf("secure.token_file", "%v", err)
	}
	return nil
}

// checkModelTopic refuses releases from which no device can work out the model's digest.
func (c *Config) checkModelTopic(model schemas.Model) error {
	const why = "with secure, since devices hash all of the model that they fetch from topic %s"
	for _, r := range c.releases {
		switch {
		case r.Topic == "" || r.Topic != c.modelTopic():
		case r.Format == "json":
			return c.Errorf(r.item+".topic.format", "must be arrow "+why, r.Topic)
		case r.Only != nil && !keepsModel(r.Only, slices.Collect(maps.Keys(model))):
			return c.Errorf(r.item+".only", "must keep every variable "+why, r.Topic)
		}
	}
	return nil
}

// fewDevices is a batch from which a few of its devices can learn much of another's update.
const fewDevices = 10

func (c *Config) secureWarnings() (warnings []*Error) {
	if c.secure == nil || c.privacy.Settings != nil {
		return nil
	}
	if least := c.rounds.WithDefaults().Min; least < fewDevices {
		warnings = append(warnings, c.Errorf("secure", "a round may be the sum of only %d updates, which hides little; raise rounds.min, or add privacy", least))
	}
	if c.rounds.MaxStaleness > 0 {
		warnings = append(warnings, c.Errorf("rounds.max_staleness", "lets a leader that breaks the rules isolate a stale update; only privacy prevents that"))
	}
	return warnings
}

func (c *Config) describeSecure(line func(label, format string, args ...any)) {
	if c.secure == nil {
		return
	}
	// Check has read it already.
	if task, err := masking.ReadTask(c.secure.Task); err == nil {
		line("secure", "masked on %d bits, with a rounding error of %.1g of the clip, by the helper at %s", task.RingBits, task.RoundingError(), c.secure.Helper)
	}
}
