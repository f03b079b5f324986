package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/pipeline/devices"
)

// promoteSection has no rule without a metric. Releases are then promoted only by hand.
type promoteSection struct {
	devices.Promotion
	enabled bool
}

func (c *Config) devicesSettings() *setting {
	d := &c.devices
	return section("devices", "What devices are told when they [check in](devices.md).",
		optionalSection("select", &d.Select, "Gives out only as many tasks as a round needs, and rejects the updates of other devices as `not_selected`.", func(s *devices.Selection) []*setting {
			return []*setting{
				scalar("extra", &s.Extra, pointer(number), "The fraction of a goal that is given out beyond it.").withDefault("0.3"),
				scalar("timeout", &s.Timeout, duration, "How long a task is waited for, until another device gets its place.").withDefault("10m"),
				scalar("where", &s.Where, anyText, "A condition on the attributes that a device checks in with, written as in a query."),
			}
		}),
		anyJSON("config", &d.Config, "Given to devices with each task and release. Streamer only carries it."),
		sections("schedule", &d.Schedule, "Changes `config` from some rounds on.", func(change *devices.Change) []*setting {
			return []*setting{
				scalar("from", &change.From, integer[int64](1), "The first round. Items must rise.").mandatory(),
				anyJSON("config", &change.Config, "Merged over the config of the rounds before: mappings key by key, and anything else in place of what was there.").mandatory(),
			}
		}),
	)
}

func (c *Config) evaluationSettings() *setting {
	return optionalSection("evaluation", &c.devices.Evaluation, "Has devices [measure](evaluation.md) some releases.", func(e *devices.Evaluation) []*setting {
		return []*setting{
			scalar("every", &e.Every, integer[int64](1), "Evaluates the releases that are multiples of this, and the one at `stop`.").withDefault("1"),
			scalar("goal", &e.Goal, integer[int](1), "The number of reports that closes an evaluation at once.").mandatory(),
			scalar("min", &e.Min, integer[int](1), "The number that is enough after the deadline.").implying("`goal`"),
			scalar("deadline", &e.Deadline, duration, "How long after its first report an evaluation may close with `min`.").implying("none"),
			scalar("holdout", &e.Holdout, number, "The fraction of devices that only evaluate. With 0, any device may do both.").withDefault("0"),
			scalar("max_weight", &e.MaxWeight, positive, "A larger weight counts as this much.").implying("no limit"),
			sections("clamp", &e.Clamp, "Bounds each device's value of some metrics. With `privacy` only these are released, and the default is 0 to 1 for `accuracy` and the metrics of `promote` and `stop`.", func(r *devices.Range) []*setting {
				return []*setting{
					scalar("metric", &r.Metric, anyText, "The metric.").mandatory(),
					scalar("min", &r.Min, number, "What lower values are raised to.").mandatory(),
					scalar("max", &r.Max, number, "What higher values are lowered to.").mandatory(),
				}
			}),
			c.sideReleases(&c.evaluationReleases, "Where each evaluation's `metrics` and `stats` go, keyed by the release."),
		}
	})
}

func (c *Config) promoteSettings() *setting {
	p := &c.promote
	return switchSection("promote", "Which evaluated releases become the [stable one](evaluation.md#promotion).", func() { p.enabled = true },
		scalar("metric", &p.Metric, anyText, "The metric that decides. Without one, only `streamer promote` does."),
		scalar("better", &p.Better, choice(devices.Higher, devices.Lower), "Which way the metric improves.").withDefault(devices.Higher),
		scalar("bound", &p.Bound, pointer(number), "The worst value that passes.").implying("none"),
		scalar("max_drop", &p.MaxDrop, pointer(number), "How much worse than the stable release's a value may be.").implying("no limit"),
		scalar("on_failure", &p.OnFailure, choice(devices.Hold, devices.Rollback), "`hold` only keeps the release from the stable channel. `rollback` also returns training to the stable release.").withDefault(devices.Hold),
		c.sideReleases(&c.stableReleases, "Where promoted releases go, beside the topic `<name>.stable`."),
	)
}

func (c *Config) sideReleases(target *[]releaseItem, doc string) *setting {
	list := sections("release", target, doc+" Its items are those of [`release`](#release), without `after` and `every`.", func(r *releaseItem) []*setting {
		return releaseSettings(r, pathFrom(c.dir))
	})
	// The reference and the suggestions for stray keys have them once.
	list.members = nil
	return list
}

func (c *Config) stopSettings() *setting {
	s := &c.devices.Stop
	return section("stop", "When training ends. `run` then exits 0, and devices hear `done`.",
		scalar("rounds", &s.Rounds, integer[int64](1), "The last round.").implying("none"),
		scalar("metric", &s.Metric, anyText, "Also ends it once an evaluation, or without `evaluation` a round, has this metric at `reaches` or better."),
		scalar("reaches", &s.Reaches, number, "The value that is good enough. `metric` requires it."),
		scalar("better", &s.Better, choice(devices.Higher, devices.Lower), "Which way the metric improves.").implying("as in `promote` for the same metric, or else `higher`"),
	)
}

// deviceTopics maps the ends of the names that the settings for devices reserve to their roles.
func (c *Config) deviceTopics() map[string]string {
	own := map[string]string{}
	if c.directs() {
		own[plan.CheckInsTopic], own[plan.TasksTopic] = "the topic of check-ins", "the topic of tasks"
	}
	if c.devices.Evaluation != nil {
		own[plan.ReportsTopic] = "the topic of evaluations' reports"
	}
	if c.promote.enabled {
		own[plan.StableTopic] = "the topic of stable releases"
	}
	return own
}

// directs reports whether the config has any setting that devices learn by checking in.
func (c *Config) directs() bool { return !reflect.ValueOf(c.devices).IsZero() }

// usesTopic reports whether updates come from a topic or releases go to it.
func (c *Config) usesTopic(name string) bool {
	return slices.Contains(c.kafka.Topics, name) || slices.ContainsFunc(c.allReleases(), func(r *releaseItem) bool { return r.Topic == name })
}

func (c *Config) completeDevices() error {
	d := &c.devices
	hasRule := slices.ContainsFunc([]string{"metric", "better", "bound", "max_drop", "on_failure"}, func(key string) bool { return c.written("promote." + key) })
	if hasRule {
		d.Promotion = &c.promote.Promotion
	}
	const needsKafka = "needs source.kafka, since devices cannot check in or report to a pipeline that reads files"
	switch {
	case c.promote.enabled && c.analytics != nil:
		return c.Errorf("promote", "applies to training, and windows have no model")
	case d.Select != nil && d.Select.Timeout == 0:
		return c.Errorf("devices.select.timeout", "must be above zero")
	case d.Stop.Metric != "" && !c.written("stop.reaches"):
		return c.Errorf("stop.reaches", "is required with stop.metric")
	case d.Stop.Metric == "" && c.written("stop.reaches"):
		return c.Errorf("stop.metric", "is required with stop.reaches")
	case c.readsFiles() && d.Select != nil:
		return c.Errorf("devices.select", needsKafka)
	case c.readsFiles() && d.Evaluation != nil:
		return c.Errorf("evaluation", needsKafka)
	}
	return c.locate(d.Check(c.rounds, c.privacy.Settings != nil))
}

func (c *Config) checkSideRelease(r *releaseItem) error {
	tables, models := []string{"parquet", "arrow", "json"}, []string{"safetensors", "huggingface", "saved_model"}
	switch {
	case r.list() == "":
		return nil
	case r.After > 0 || r.Every != period{}:
		return c.Errorf(r.item, "takes neither after nor every; evaluation.every says which releases are evaluated")
	case slices.Contains(tables, r.Sink):
		return c.Errorf(join(r.item, r.Sink), "holds the results of queries; use csv, or a topic")
	case r.list() == "evaluation" && slices.Contains(models, r.Sink):
		return c.Errorf(join(r.item, r.Sink), "holds models, and an evaluation has only metrics; promote.release takes models")
	default:
		return nil
	}
}

// sideReleases says what each list of sinks beside the top-level one receives.
var sideReleases = map[string]string{"evaluation": "evaluations", "promote": "stable models"}

func (c *Config) describeDevices(line func(label, format string, args ...any)) {
	d := c.devices.WithDefaults(c.privacy.Settings != nil)
	if s := d.Select; s != nil {
		text := fmt.Sprintf("%d are chosen at a time, each for up to %s", d.Tasks(c.rounds.Goal), s.Timeout)
		if s.Where != "" {
			text += ", where " + s.Where
		}
		line("devices", "%s", text)
	}
	if separation := c.rounds.MinSeparation; separation > 1 {
		line("devices", "each counts once in %d rounds, so full rounds need %d that train", separation, separation*int64(c.rounds.Goal))
	}
	if p := c.privacy.Settings; p != nil && p.MaxParticipations > 0 && d.Stop.Rounds > 0 {
		fleet := ceilDivide(d.Stop.Rounds*int64(c.rounds.Goal), int64(p.MaxParticipations))
		line("devices", "each counts in at most %s, so filling all %d takes %d", plural.Count(p.MaxParticipations, "round"), d.Stop.Rounds, fleet)
	}
	if e := d.Evaluation; e != nil {
		text := fmt.Sprintf("releases %d, %d and so on, by %s", e.Every, 2*e.Every, plural.Count(e.Goal, "device"))
		if e.Holdout > 0 {
			text += fmt.Sprintf(" of the %.4g%% that are held out", 100*e.Holdout)
		}
		if c.privacy.Settings != nil {
			text += "; each costs as much privacy as a round"
		}
		line("evaluate", "%s", text)
	}
	if p := d.Promotion; p != nil {
		line("promote", "%s; on failure, %s", describePromotion(p), p.OnFailure)
	}
	for _, r := range c.allReleases()[len(c.releases):] {
		line("release", "%s to %s", sideReleases[r.list()], r.Name)
	}
	var ends []string
	if d.Stop.Rounds > 0 {
		ends = append(ends, fmt.Sprint("after round ", d.Stop.Rounds))
	}
	if d.Stop.Metric != "" {
		ends = append(ends, fmt.Sprintf("once %s is %g or %s", d.Stop.Metric, d.Stop.Reaches, d.Stop.Better))
	}
	if ends != nil {
		line("stop", "%s", strings.Join(ends, ", or "))
	}
}

func describePromotion(p *devices.Promotion) string {
	var tests []string
	if p.Bound != nil {
		tests = append(tests, fmt.Sprintf("%g or %s", *p.Bound, p.Better))
	}
	if p.MaxDrop != nil {
		tests = append(tests, fmt.Sprintf("at most %g worse than the stable release's", *p.MaxDrop))
	}
	if tests == nil {
		return "every release whose evaluation has " + p.Metric
	}
	return fmt.Sprintf("if %s is %s", p.Metric, strings.Join(tests, " and "))
}

func (c *Config) directionWarnings() (warnings []*Error) {
	d := c.devices.WithDefaults(c.privacy.Settings != nil)
	checksIn := d.Select != nil || d.Evaluation != nil
	if checksIn && c.modelTopic() == "" {
		warnings = append(warnings, c.Errorf("release", "has no topic, so devices cannot fetch the releases of their tasks; add `- topic: {name: %s.model}`", c.name))
	}
	if checksIn && c.initialModel == "" {
		warnings = append(warnings, c.Errorf("model.init", "is not set, so the devices of round 1 have no release 0 to fetch"))
	}
	if d.Select != nil && c.rounds.Mode == "async" && c.rounds.MaxStaleness == 0 {
		warnings = append(warnings, c.Errorf("rounds.max_staleness", "is 0, so every task that is out when a round closes is wasted"))
	}
	if p := d.Promotion; p != nil && p.MaxDrop != nil && !slices.ContainsFunc(d.Evaluation.Clamp, func(r devices.Range) bool { return r.Metric == p.Metric }) {
		warnings = append(warnings, c.Errorf("promote.max_drop", "lets one report of an impossible %s fail every later release; bound it with evaluation.clamp", quote(p.Metric)))
	}
	if c.privacy.Settings == nil || d.Evaluation == nil || c.written("evaluation.clamp") {
		return warnings
	}
	for _, r := range d.Evaluation.Clamp {
		if r.Metric != "accuracy" {
			warnings = append(warnings, c.Errorf("evaluation", "clamps %s from 0 to 1 for privacy; evaluation.clamp sets another range", quote(r.Metric)))
		}
	}
	return warnings
}

// anyJSON declares a key whose value Streamer only carries.
func anyJSON(key string, target *json.RawMessage, doc string) *setting {
	return &setting{key: key, typeName: "any", doc: doc, target: target, decode: func(_ *decoder, value *node, key string) error {
		plain, err := value.plain(key)
		if err == nil {
			*target, err = json.Marshal(plain)
		}
		return err
	}}
}
