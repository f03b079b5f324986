package simulation

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	exchanged "github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/sources"
)

// channelSinks is a pair of topics, or of one machine's files.
type channelSinks struct{ evaluations, stable *sinkStore }

func (w *world) newChannelSinks(kind string, remote bool) channelSinks {
	holds := func(what string, names func(*entry, int64) bool) func(*process, int64) {
		return func(by *process, round int64) {
			named := slices.ContainsFunc(w.ledger.chain, func(e *entry) bool { return names(e, round) })
			w.require(named, "%s released %d to a sink of %s, and the ledger has no such entry", by.name, round, what)
		}
	}
	return channelSinks{
		&sinkStore{name: "evaluation " + kind, remote: remote, admit: holds("evaluations", (*entry).evaluates)},
		&sinkStore{name: "stable " + kind, remote: remote, admit: holds("stable releases", (*entry).promotes)},
	}
}

// connect gives an owner the stores and sinks with which it directs devices.
func (f *directedFleet) connect(p *process, m *machine, config *pipeline.Config) {
	config.Devices, config.CheckIns, config.Plans = p.settings.devices(), sideClient{p, "check-ins", f.checkIns}, plansClient{p}
	for _, c := range []channelSinks{f.topics, m.channels} {
		evaluations, stable := &sinkClient{process: p, store: c.evaluations}, modelClient{&sinkClient{process: p, store: c.stable}}
		config.EvaluationOutputs = append(config.EvaluationOutputs, pipeline.Output{Name: c.evaluations.name, Manager: evaluations})
		config.StableOutputs = append(config.StableOutputs, pipeline.Output{Name: c.stable.name, Manager: stable})
	}
}

// sideClient reads the check-ins or the reports.
type sideClient struct {
	*process
	topic  string
	source *sources.Memory
}

func (c sideClient) Bounds(ctx context.Context) (bounds map[sources.Partition]sources.Bounds, err error) {
	if failure := c.read("list the "+c.topic, func() { bounds, err = c.source.Bounds(ctx) }); failure != nil {
		return nil, failure
	}
	return bounds, err
}

func (c sideClient) Read(ctx context.Context, request sources.Request) (batch *sources.Batch, err error) {
	// The long poll comes first, so that the scheduler decides what is read.
	_, _ = c.source.Read(ctx, request)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	failure := c.read(fmt.Sprint("fetch ", c.topic, " ", request.Partition.Index, " at ", request.Offset), func() {
		request.Wait, request.MaxBytes = 0, pick(c.world, 1, 0, 0, 0)
		batch, err = c.source.Read(ctx, request)
	})
	if failure != nil {
		return nil, failure
	}
	return batch, err
}

// publishedPlan is the oracle's own reading of a plan's JSON.
type publishedPlan struct {
	version int64
	Release int64
	Done    bool
	Halted  string
	Configs []struct{ Rate int }
	Tasks   []struct {
		task
		Config int
		// An Exhausted one only tells a device why it has no other.
		Answered, Exhausted bool
	}
}

// plansTopic keeps the plans in the order of their versions, as its readers take them.
type plansTopic struct {
	highest int64
	plans   []*exchanged.Plan
}

type plansClient struct{ *process }

func (c plansClient) Highest(context.Context) (version int64, found bool, err error) {
	err = c.read("ask the plans", func() { version = c.world.devices.published.highest })
	return version, version > 0, err
}

func (c plansClient) Publish(_ context.Context, version int64, data []byte) error {
	w, told := c.world, publishedPlan{version: version}
	if err := json.Unmarshal(data, &told); err != nil {
		return err
	}
	read, err := exchanged.Read(data)
	if err != nil {
		return err
	}
	return c.write(true, &call{
		name: fmt.Sprint("publish plan ", version),
		made: func() {
			w.require(c.readBack, "%s published a plan before it had read back its last entry", c.name)
			c.checkReleased(told.Release, "published a plan")
			c.proposal.plans = append(c.proposal.plans, told)
		},
		effect: func() {
			topic := &w.devices.published
			if version < topic.highest {
				w.counts["plan that landed after a newer one"]++
				return
			}
			w.note("plan %d is %s", version, data)
			topic.highest, topic.plans = version, append(topic.plans, read)
		},
	})
}
