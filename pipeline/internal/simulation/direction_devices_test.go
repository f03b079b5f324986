package simulation

import (
	"encoding/json"
	"fmt"
	"math"
	"time"

	exchanged "github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

const (
	fleetSize, sidePartitions = 24, 2
	// The fleet also sends unasked updates under the first of the devices' names.
	abuser, outdated = "c1", "c2"
)

// directedFleet is the devices that check in, and the topics that they use beside the updates.
type directedFleet struct {
	*world
	all               []*device
	checkIns, reports *sources.Memory
	reported          [sidePartitions][]report
	published         plansTopic
	topics            channelSinks
	// quality is about the accuracy that devices find in each release.
	quality map[int64]float64
}

type device struct {
	in exchanged.CheckIn
	// task is the one that it works on, if it has an id.
	task exchanged.Answer
}

// report is what a device meant to send. It has no client if it is garbage.
type report struct {
	client  string
	release int64
	weight  float64
	metrics map[string]float64
}

func newDirectedFleet(w *world) *directedFleet {
	f := &directedFleet{
		world: w, checkIns: sources.NewMemory(sidePartitions), reports: sources.NewMemory(sidePartitions), quality: map[int64]float64{},
		published: plansTopic{plans: []*exchanged.Plan{exchanged.None()}}, topics: w.newChannelSinks("topic", true),
	}
	for _, m := range w.machines {
		m.channels = w.newChannelSinks("file", false)
	}
	for range fleetSize {
		f.join()
	}
	return f
}

func (f *directedFleet) join() {
	in := exchanged.CheckIn{Client: fmt.Sprint("c", len(f.all)), Attributes: map[string]any{"app_version": float64(leastVersion)}}
	if in.Client == outdated {
		in.Attributes["app_version"] = float64(leastVersion - 1)
	}
	f.all = append(f.all, &device{in: in})
}

func (f *directedFleet) newestPlan() *exchanged.Plan {
	return f.published.plans[len(f.published.plans)-1]
}

func (f *directedFleet) areDone() bool { return f.newestPlan().Done }

func (f *directedFleet) moves() []move {
	if f.calm {
		return nil
	}
	moves := []move{{1.2, f.someAct}, {0.08, f.abuse}, {0.04, f.sendGarbage}}
	if f.plan.retention {
		moves = append(moves, move{0.03, f.deleteReports})
	}
	return moves
}

func (f *directedFleet) someAct() {
	for _, d := range f.all {
		if f.chance(0.3) {
			f.act(d)
		}
	}
}

// act has a device end its task in some way, or ask for one.
func (f *directedFleet) act(d *device) {
	if d.task.ID == 0 {
		f.ask(d)
	}
	task := d.task
	if task.ID == 0 || (!f.calm && f.chance(0.3)) {
		return
	}
	d.task, d.in.Finished, d.in.GaveUp = exchanged.Answer{}, task.ID, 0
	switch {
	case !f.calm && f.chance(0.08):
		f.counts["drop-out"]++
	case !f.calm && f.chance(0.08):
		f.counts["give-up"]++
		d.in.Finished, d.in.GaveUp = 0, task.ID
		f.checkIn(exchanged.CheckIn{Client: d.in.Client, GaveUp: task.ID, Relay: exchanged.Note})
	default:
		f.do(d.in.Client, task)
	}
}

// ask answers from a plan as a gateway does, which may lag.
func (f *directedFleet) ask(d *device) {
	plans, lag := f.published.plans, 0
	if !f.calm {
		lag = pick(f.world, 0, 0, 0, 0, 1, 3)
	}
	switch answer := plans[max(0, len(plans)-1-lag)].Answer(&d.in, time.Now()); {
	case answer.ID != 0:
		d.task = answer
	case answer.Reason == exchanged.Unanswered, answer.Reason == exchanged.Where && !f.calm:
		f.checkIn(d.in)
	}
}

func (f *directedFleet) checkIn(in exchanged.CheckIn) {
	value, err := json.Marshal(in)
	f.must(err)
	f.note("check-in %s", value)
	f.checkIns.Append(f.random.Int32N(sidePartitions), sources.Record{Value: value})
}

func (f *directedFleet) do(client string, task exchanged.Answer) {
	weight := pick[float64](f.world, 0, 1, 1, 2, 7, 30)
	if task.Kind == exchanged.Evaluate {
		f.report(report{client, task.Release, weight, f.measure(task.Release)})
		return
	}
	f.fleet.serial++
	u := update{client: client, id: fmt.Sprint("u", f.fleet.serial), round: task.Round, weight: weight, values: f.vector()}
	if !f.calm && f.chance(0.05) {
		u.values[0], u.flaw = math.NaN(), schemas.ReasonNonFinite
	}
	rows := []update{u}
	f.fleet.sent = append(f.fleet.sent, rows)
	f.fleet.send(f.fleet.anyPartition(), rows)
}

func (f *directedFleet) measure(release int64) map[string]float64 {
	if f.quality[release] == 0 {
		f.quality[release] = pick(f.world, 0.2, 0.3, 0.6, 0.7, 0.8, 0.97)
	}
	accuracy := f.quality[release] + 0.03*f.random.NormFloat64()
	metrics := map[string]float64{"accuracy": accuracy, "loss": 1 - accuracy}
	if f.chance(0.1) {
		metrics[pick(f.world, metricNames...)] = pick(f.world, math.NaN(), math.NaN(), 50)
	}
	return metrics
}

func (f *directedFleet) report(r report) {
	value, err := schemas.EncodeUpdates(schemas.ClientUpdate{ClientID: r.client, Round: r.release, Weight: &r.weight, Metrics: r.metrics})
	f.must(err)
	f.appendReport(r, value)
}

func (f *directedFleet) appendReport(r report, value []byte) {
	partition := f.random.Int32N(sidePartitions)
	offset := f.reports.Append(partition, sources.Record{Value: value})
	f.reported[partition] = append(f.reported[partition], r)
	f.note("reports %d offset %d: %v", partition, offset, r)
}

// abuse has one device ask whatever the plan says, give up other devices' tasks, and send unasked.
func (f *directedFleet) abuse() {
	f.counts["abuse"]++
	newest := f.newestPlan()
	in := exchanged.CheckIn{Client: abuser, Attributes: map[string]any{"app_version": leastVersion}}
	if len(newest.Tasks) > 0 {
		in.GaveUp = pick(f.world, newest.Tasks...).ID
	}
	for range 3 {
		f.checkIn(in)
		release := max(1, newest.Release+pick[int64](f.world, -1, 0, 0, 1))
		f.do(abuser, exchanged.Answer{Kind: pick(f.world, exchanged.Train, exchanged.Evaluate), Release: release, Round: release + 1})
	}
}

func (f *directedFleet) sendGarbage() {
	value := []byte(pick(f.world, "", "hello world", "[]", `{"client_id": "c3", "round": 1, "attributes": {"app_version": []}}`))
	if f.chance(0.5) {
		f.counts["garbage report"]++
		f.appendReport(report{}, value)
		return
	}
	f.counts["garbage check-in"]++
	f.checkIns.Append(f.random.Int32N(sidePartitions), sources.Record{Value: value})
}

func (f *directedFleet) deleteReports() {
	partition := f.random.Int32N(sidePartitions)
	f.counts["deleted reports"]++
	f.note("reports %d are deleted", partition)
	f.reports.DeleteBefore(partition, int64(len(f.reported[partition])))
}
