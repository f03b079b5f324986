package config

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/internal/format/tlsfiles"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/schemas"
)

// settings declares every key, in the order of the reference page.
func (c *Config) settings() []*setting {
	path := pathFrom(c.dir)
	return []*setting{
		scalar("name", &c.name, pipelineName, "The pipeline's name, which starts the names of its topics and its consumer group. Letters, digits, `.`, `_` and `-`.").mandatory(),
		section("source", "Where updates come from.", slices.Concat([]*setting{
			section("kafka", "", c.kafkaSettings(path)...),
			scalar("start", &c.start, startPoint, "Where a new pipeline [begins](kafka.md#where-a-new-pipeline-starts): `earliest`, `latest`, or a time such as `2026-03-14T09:00:00Z`.").withDefault("earliest"),
			scalar("skip_deleted", &c.skipDeleted, boolean, "Go on, with a warning, past unread offsets that have been deleted, and past rounds that have lost their updates and whose model no checkpoint or sink has. Otherwise they stop the pipeline.").withDefault("false"),
		}, c.registrySettings(), c.filesSettings())...),
		section("rounds", "When a round closes, and which updates it takes.", c.roundSettings()...),
		section("model", "The model, and what an update says about it.",
			scalar("init", &c.initialModel, path, "The initial model, as safetensors, NumPy `.npz`, an Arrow release, or a Hugging Face or PEFT [folder](fine-tuning.md). It goes out as release 0. Without it the model has the first variables that two clients share, which start at zero."),
			scalar("updates", &c.training.Updates, choice("values", "deltas", "gradients"), "What clients send: trained values, trained − initial, or initial − trained.").withDefault("values"),
			scalar("partial", &c.training.Partial, boolean, "An update may [leave variables out](aggregation.md#partial-updates). It needs `model.init`.").withDefault("false"),
			scalar("lora", &c.training.LoRA, choice("product"), "Average the [products](aggregation.md#lora) of `lora_A` and `lora_B`, from clients of any rank. It needs `model.init`.").implying("each factor is averaged apart"),
			sections("variables", &c.training.Variables, "How to treat particular variables. The first item that matches wins.", variableSettings),
		),
		section("aggregate", "How a round's updates are combined.", aggregateSettings(&c.training.Aggregate)...),
		section("optimizer", "How the aggregate moves the model. An optimizer refuses keys that it does not use.", optimizerSettings(&c.training.Optimizer)...),
		section("executor", "Where the arithmetic runs. Its limits never change a result.", append([]*setting{
			scalar("memory", &c.executor.Memory, byteSize, "What a round's accumulators and held updates may take before they spill to `state.dir`.").withDefault(fmt.Sprintf("%dMiB", executor.DefaultMemory>>20)),
			scalar("threads", &c.executor.Threads, integer[int](1), "The most threads that fold updates.").implying("one for each CPU"),
			scalar("distributed", &c.executor.Distributed, boolean, "Make `run` a coordinator, and leave the reading and folding to `streamer worker` processes.").withDefault("false"),
		}, c.xlaSettings()...)...),
		section("state", "Checkpoints, which go to a folder and to the topic `<name>.state`.", c.stateSettings(path)...),
		sections("release", &c.releases, "Where server values go. Each item names one sink, and may add `only`, `after` and `every`.", func(r *releaseItem) []*setting {
			return releaseSettings(r, path)
		}).mandatory(),
		c.devicesSettings(), c.evaluationSettings(), c.promoteSettings(), c.stopSettings(),
		sections("queries", &c.queries, "For `rounds.mode: window`: what to compute in each window. See [analytics](analytics.md).", querySettings),
		c.privacySettings(), c.secureSettings(), c.gatewaySettings(), c.httpSettings(),
	}
}

func (c *Config) kafkaSettings(path valueType[string]) []*setting {
	k := &c.kafka
	return []*setting{
		scalars("brokers", &k.Brokers, brokerList, "Brokers to start from. One item may hold several, separated by commas, and the port defaults to 9092.").implying("the embedded broker"),
		scalar("topic", &k.topic, topicName, "The topic of updates.").implying("`<name>.updates`"),
		scalars("topics", &k.Topics, topicName, "Several topics of updates, in place of `topic`."),
		scalar("partitions", &k.Partitions, partitionCount, "How many partitions an updates topic gets if Streamer creates it.").withDefault(strconv.Itoa(kafka.DefaultPartitions)),
		scalar("listen", &k.Listen, listenAddress, "Where the embedded broker listens, on loopback only. Port 0 takes a free port.").withDefault(broker.DefaultListen),
		scalar("data", &k.Data, path, "The embedded broker's folder, which must lie outside `state.dir`.").withDefault(broker.DefaultData),
		optionalSection("tls", &k.TLS, "Turns on TLS. `tls: true` trusts the system's authorities.", func(t *tlsfiles.Files) []*setting {
			return clientTLSSettings(t, path, "the brokers' certificates", "each broker's host")
		}),
		optionalSection("sasl", &k.SASL, "Turns on SASL.", func(s *cluster.SASL) []*setting {
			return c.saslSettings(s, path)
		}),
	}
}

func clientTLSSettings(t *tlsfiles.Files, path valueType[string], certificates, defaultName string) []*setting {
	return []*setting{
		scalar("ca_file", &t.CAFile, path, "PEM certificates of the authorities to trust.").implying("the system's"),
		scalar("cert_file", &t.CertFile, path, "A PEM client certificate, for mutual TLS."),
		scalar("key_file", &t.KeyFile, path, "Its unencrypted PEM key."),
		scalar("server_name", &t.ServerName, anyText, "The name to expect in "+certificates+".").implying(defaultName),
	}
}

func variableSettings(v *training.Variable) []*setting {
	return []*setting{
		scalar("match", &v.Match, pattern, "The variables that the item applies to. Names have no `model/` in front.").mandatory(),
		scalar("trainable", &v.Trainable, pointer(boolean), "`false` bypasses the optimizer and clipping, and clients then send values even under `deltas`.").implying("`true` for floats"),
		scalar("sync", &v.Sync, enum[schemas.VariableSynchronization]("auto", "none", "on_write", "on_read"),
			"`on_write` and `auto` combine the variable in every round. `none` keeps the server's copy. `on_read` keeps each client's latest copy, and combines them when a release reads them.").withDefault("auto"),
		scalar("aggregation", &v.Aggregation, pointer(enum[schemas.VariableAggregation]("none", "sum", "mean", "only_first_replica", "min", "max")),
			"How clients' copies are combined.").implying("as `aggregate.method`"),
	}
}

func aggregateSettings(a *training.Aggregate) []*setting {
	return []*setting{
		scalar("method", &a.Method, choice("mean", "sum", "min", "max", "median", "trimmed_mean", "krum"), "`mean` is weighted. The last three need every update, and spill to disk beyond `executor.memory`.").withDefault("mean"),
		scalar("trim", &a.Trim, pointer(number), "For `trimmed_mean`: the fraction cut from each end.").implying("`0.2`"),
		scalar("byzantine", &a.Byzantine, integer[int](0), "For `krum`: how many clients may be malicious.").implying("`0`"),
		scalar("keep", &a.Keep, integer[int](1), "For `krum`: how many of the best updates are averaged (MultiKrum).").implying("`1`"),
		scalar("weighting", &a.Weighting, choice("weighted", "uniform"), "`uniform` counts every update's weight as 1, whatever it states.").withDefault("weighted"),
		scalar("max_weight", &a.MaxWeight, pointer(number), "A larger weight counts as this much.").implying("no limit"),
		optionalSection("clip", &a.Clip, "Scales a client's change to the model down to an L2 norm.", boundSettings("1", "0.8", "0.2", "1", "0")),
		optionalSection("zero", &a.Zero, "Drops a client's change if its largest element exceeds a threshold, before clipping. Its weight still counts.", boundSettings("10", "0.98", "ln 10", "2", "1")),
	}
}

func boundSettings(initial, quantile, rate, multiplier, increment string) func(*training.Bound) []*setting {
	return func(b *training.Bound) []*setting {
		return []*setting{
			scalar("norm", &b.Norm, positive, "The fixed threshold, or the first estimate if `adaptive`.").implying(initial + " if `adaptive`"),
			scalar("adaptive", &b.Adaptive, boolean, "Keep an estimate of a quantile of the clients' norms, and use `multiplier` × estimate + `increment` as the threshold.").withDefault("false"),
			scalar("quantile", &b.Quantile, pointer(number), "The quantile to follow.").implying(quantile),
			scalar("rate", &b.Rate, pointer(number), "How fast the estimate moves.").implying(rate),
			scalar("multiplier", &b.Multiplier, pointer(number), "See `adaptive`.").implying(multiplier),
			scalar("increment", &b.Increment, pointer(number), "See `adaptive`.").implying(increment),
		}
	}
}

func optimizerSettings(o *optimizer.Settings) []*setting {
	optional := pointer(number)
	return []*setting{
		scalar("name", &o.Name, choice("sgd", "adam", "adamw", "yogi", "adagrad", "rmsprop", "fedadam", "fedyogi", "fedadagrad"),
			"The first six use TensorFlow Federated's formulas, and the `fed` ones Flower's.").withDefault("sgd"),
		scalar("learning_rate", &o.LearningRate, optional, "The server's learning rate. Optimizers with no default require it.").implying("`sgd` 1; `fedadam`, `fedadagrad` 0.1; `fedyogi` 0.01"),
		scalar("momentum", &o.Momentum, optional, "For `sgd`.").implying("`0`"),
		scalar("nesterov", &o.Nesterov, boolean, "For `sgd` with momentum.").withDefault("false"),
		scalar("beta1", &o.Beta1, optional, "The decay of the first moment.").implying("`0.9`"),
		scalar("beta2", &o.Beta2, optional, "The decay of the second moment.").implying("0.999; `fedadam`, `fedyogi` 0.99; `rmsprop` 0.9"),
		scalar("epsilon", &o.Epsilon, optional, "Keeps the divisor above zero. Flower calls it tau.").implying("1e-7; `yogi` and the `fed` ones 1e-3"),
		scalar("weight_decay", &o.WeightDecay, optional, "For `adamw`.").implying("`0.004`"),
		optionalSection("schedule", &o.Schedule, "Varies the learning rate with the round.", func(s *optimizer.Schedule) []*setting {
			return []*setting{
				scalar("name", &s.Name, choice("constant", "step", "exponential", "cosine"), "The shape after any warm-up.").withDefault("constant"),
				scalar("warmup_rounds", &s.WarmupRounds, integer[int64](0), "The round by which the rate has risen in a line to `learning_rate`.").withDefault("0"),
				scalar("rounds", &s.Rounds, integer[int64](1), "Required by `step` (rounds between cuts) and `cosine` (rounds to reach `final_rate`)."),
				scalar("factor", &s.Factor, optional, "Required by `step` and `exponential`: what each cut, or each round, multiplies the rate by."),
				scalar("final_rate", &s.FinalRate, optional, "The rate never decays below this.").implying("`0`"),
			}
		}),
	}
}

func (c *Config) stateSettings(path valueType[string]) []*setting {
	s := &c.state
	return []*setting{
		scalar("dir", &s.Dir, path, "The folder of checkpoints and spill files. One process locks it.").implying("`.streamer/<name>`"),
		scalar("every", &s.Every, duration, "The longest that a committed round goes without a checkpoint.").withDefault("5s"),
		scalar("keep_older", &s.KeepOlder, boolean, "Keep a thinned set of older checkpoints, so that replay and rollback reach about as far as the updates. "+
			"With false, the state topic keeps only the first and the four newest. The folder follows the next three keys if this is false or any of them is set.").withDefault("true"),
		scalar("keep_total", &s.KeepTotal, integer[int](0), "How many checkpoint files to keep, or 0 for no limit. The newest is always kept.").withDefault("5"),
		scalar("keep_first", &s.KeepFirst, boolean, "Keep the oldest file too.").withDefault("true"),
		scalar("keep_every_k", &s.KeepEveryK, integer[int](1), "Of older files, keep only the versions that are multiples of this.").withDefault("1"),
		scalar("copies", &s.Copies, boolean, "Keep [copies](rounds.md#copies) of the updates that have yet to count. With false, they are `expired` when retention removes them.").withDefault("true"),
		scalar("failover_timeout", &s.FailoverTimeout, duration, "The longest that a standby takes to replace a dead or paused owner. A shorter one needs a lower `group.min.session.timeout.ms` on the brokers.").withDefault(kafka.DefaultFailoverTimeout.String()),
	}
}

func releaseSettings(r *releaseItem, path valueType[string]) []*setting {
	sink := func(kind, doc string, members ...*setting) *setting {
		return switchSection(kind, doc, func() { r.kinds = append(r.kinds, kind) }, members...)
	}
	folder := func(doc string) *setting { return scalar("dir", &r.Path, path, doc).mandatory() }
	return []*setting{
		sink("topic", "", topicSettings(r, path)...),
		sink("csv", "",
			scalar("path", &r.Path, path, "The CSV file, which gets a row for each round, or for each window and group. An existing file is continued.").mandatory(),
			scalar("save_mode", &r.SaveMode, choice("append", "write"), "`write` replaces the file each time, so that a reader never sees half a row.").withDefault("append"),
			scalar("key_field", &r.KeyField, anyText, "The name of the column that holds the round.").withDefault("key"),
		),
		sink("safetensors", "", folder("The folder for `release_<round>.safetensors` files.")),
		sink("huggingface", "", folder("The folder for a `release_<round>/` of each round, which `from_pretrained` loads. `model.init` must be [a folder](fine-tuning.md).")),
		sink("tensorboard", "", folder("The folder for TensorBoard event files.")),
		sink("saved_model", "", folder("The folder for a TensorFlow SavedModel of each round.")),
		sink("parquet", "", folder("The folder for a `release_<round>.parquet` of each window's results.")),
		sink("arrow", "", folder("The same as Arrow files, `release_<round>.arrow`.")),
		sink("json", "", folder("The same as JSON lines, `release_<round>.jsonl`.")),
		sink("log", "Logs each value at level `info`."),
		sink("memory", "Keeps each value in the process until it ends."),
		scalars("only", &r.Only, pattern, "Release only the leaves whose full path matches, such as `metrics/*`. CSV and log sinks leave out a leaf of over 1,024 elements unless a pattern other than `*` matches it.").implying("everything"),
		scalar("after", &r.After, integer[int](1), "Release from this value onward: 5 drops the first four.").implying("`1`"),
		scalar("every", &r.Every, countOrDuration, "Of the values that `after` lets through, release each nth, or one in each period.").implying("`1`"),
	}
}

func (c *Config) roundSettings() []*setting {
	r := &c.rounds
	return []*setting{
		scalar("mode", &r.Mode, choice("sync", "async", "window"), "`sync` takes updates for the open round only. `async` also takes stale ones, and needs deltas or gradients. `window` runs `queries` over windows of event time, and is implied by them.").withDefault("sync"),
		scalar("goal", &r.Goal, integer[int](1), "The number of updates that closes a round at once. It is required, except that windows have none."),
		scalar("min", &r.Min, integer[int](1), "The number that is enough after the deadline. For windows: how many devices must report a time past one for it to close.").implying("`goal`; for windows `2`"),
		scalar("deadline", &r.Deadline, duration, "How long after its first update a round may close with `min`, by the server's clock.").implying("none"),
		scalar("on_shortfall", &r.OnShortfall, choice("wait", "abandon"), "What happens below `min` at the deadline. `abandon` commits the round as skipped, with the model unchanged.").withDefault("wait"),
		scalar("min_separation", &r.MinSeparation, integer[int64](1), "A client that counted in round r is rejected as `resting` until round r + this.").implying("`1`"),
		scalar("max_ahead", &r.MaxAhead, integer[int64](1), "How many rounds ahead an update may wait, or how many windows past the server's clock a row may be. Beyond that it is rejected as `early`.").implying("`10000`; for windows, an hour's worth"),
		scalar("max_waiting", &r.MaxWaiting, integer[int](1), "How many updates may wait for later rounds, or how many windows may be open.").withDefault("1000000"),
		scalar("remember_ids", &r.RememberIDs, integer[int64](1), "For how many later rounds a repeated `update_id` is a `duplicate`. `async` raises it to `max_staleness`.").withDefault("16"),
		scalar("max_staleness", &r.MaxStaleness, integer[int64](0), "For `async`: how many rounds old an update may be. An older one is rejected as `stale`.").withDefault("0"),
		scalar("staleness", &r.Staleness, choice("inverse_sqrt", "none"), "For `async`: the discount of an update that is s rounds old, 1/√(1+s) or none.").implying("`inverse_sqrt`"),
		scalar("window", &r.Window, c.windowLength(), "The length of each window, such as `15m`, `1d` or `1w`. Windows count from the Unix epoch, in UTC, and those of `1w` from a Monday."),
		scalar("zone", &r.Zone, anyText, "A time zone such as `Europe/Berlin`. Windows of days or weeks then start at its midnight, with daylight saving.").implying("UTC"),
		scalar("slide", &r.Slide, duration, "The time from one window's start to the next, so that they overlap. It must divide `window`.").implying("`window`"),
		scalar("amend_for", &r.AmendFor, duration, "For this long after a window has closed, late rows give it again, whole, with a higher `revision`.").implying("`0s`"),
		scalar("grace", &r.Grace, duration, "How long after its end, in event time, a window still takes rows.").implying("`0s`"),
		scalar("idle", &r.Idle, duration, "A window that is over by the server's clock closes after this long without rows from a new device.").implying("`1m`, or `slide` or `window` if shorter"),
	}
}
