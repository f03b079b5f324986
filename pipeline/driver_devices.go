package pipeline

import (
	"encoding/json"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// driverFleet is a Driver's stores and outputs for directing devices.
type driverFleet struct {
	checkIns, reports   *sources.Memory
	plans               store.MemoryPlans
	evaluations, stable *sinks.Memory
}

func (f *driverFleet) attach(config *Config) {
	f.checkIns, f.reports, f.evaluations, f.stable = sources.NewMemory(1), sources.NewMemory(1), sinks.NewMemory(), sinks.NewMemory()
	if given, ok := config.Reports.(*sources.Memory); ok {
		f.reports = given
	}
	if given, ok := config.CheckIns.(*sources.Memory); ok {
		f.checkIns = given
	}
	config.CheckIns, config.Plans, config.Reports = nil, nil, f.reports
	if config.Rounds.Mode != rounds.Window {
		config.CheckIns, config.Plans = f.checkIns, &f.plans
	}
	config.EvaluationOutputs = append(slices.Clip(config.EvaluationOutputs), Output{Name: "driver evaluations", Manager: f.evaluations})
	config.StableOutputs = append(slices.Clip(config.StableOutputs), Output{Name: "driver stable", Manager: f.stable})
}

// CheckIn asks for a device's task, as a client on Kafka does.
func (d *Driver) CheckIn(client string, attributes map[string]any) (devices.Task, error) {
	value, err := json.Marshal(plan.CheckIn{Attributes: attributes})
	if err != nil {
		return devices.Task{}, err
	}
	in, err := plan.ReadCheckIn(client, value)
	if err != nil {
		return devices.Task{}, err
	}
	task, err := d.answer(in)
	if err != nil || (task.Reason != plan.Unanswered && task.Reason != plan.Where) {
		return task, err
	}
	d.fleet.checkIns.Append(0, sources.Record{Key: []byte(client), Value: value, Timestamp: d.clock.UnixMilli()})
	if err := d.settle(); err != nil {
		return devices.Task{}, err
	}
	return d.answer(in)
}

func (d *Driver) answer(in *plan.CheckIn) (task devices.Task, err error) {
	newest := plan.None()
	if data := d.fleet.plans.Plan(); data != nil {
		if newest, err = plan.Read(data); err != nil {
			return task, err
		}
	}
	return devices.Task(newest.Answer(in, d.clock)), nil
}

// Report appends one record of reports, each with the Round of the release that it evaluates.
func (d *Driver) Report(reports ...schemas.ClientUpdate) error {
	value, err := schemas.EncodeUpdates(reports...)
	if err != nil {
		return err
	}
	d.fleet.reports.Append(0, sources.Record{Value: value, Timestamp: d.clock.UnixMilli()})
	return d.settle()
}

// Evaluations lists the result of each evaluation, keyed by its release.
func (d *Driver) Evaluations() []sinks.KeyedValue { return d.fleet.evaluations.Values() }

// Promoted lists the releases that have reached the stable channel.
func (d *Driver) Promoted() []sinks.KeyedValue { return d.fleet.stable.Values() }
