package analytics

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/internal/sketch"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/window"
	"github.com/fedstreamer/streamer/schemas"
)

// form is one window.
type form struct {
	*Rule
	key privacy.Key
	// unshared is set under arithmetic version 1, which gave devices no shares.
	unshared bool
	// window is nil unless a pipeline has named it.
	window *window.Window
}

var (
	_ executor.Tabular       = (*form)(nil)
	_ executor.DivisibleForm = (*form)(nil)
	_ executor.Versioned     = (*form)(nil)
	_ privacy.Form           = (*form)(nil)
)

// accumulator is a lane's part of a window. Fields are exported for encoding/gob.
type accumulator struct {
	// Time is that of any row, in Unix milliseconds. It tells the window.
	Time, Rows int64
	Devices    sketch.Set
	Sightings  sightings
	// Each query has a grouping, or with privacy its samples, which under arithmetic version 1 were contributions.
	Groupings     []grouping
	Samples       []samples
	Contributions []contributions
	// packed stands for the samples in a pane that has entered a sliding window.
	packed [][]packedSample
	// totals stands for the samples in a whole sliding window.
	totals []totals
}

func (f *form) Tabular()                   {}
func (f *form) SetKey(key privacy.Key)     { f.key = key }
func (f *form) Vectors() []executor.Vector { return nil }

func (f *form) SetArithmetic(a executor.Arithmetic) {
	f.unshared = a.Version < 2
	if f.unshared {
		f.Rule = f.inFirstArithmetic()
	}
}

func (f *form) Zero() any {
	a := new(accumulator)
	for range f.plan.queries {
		switch {
		case f.plan.Privacy == nil:
			a.Groupings = append(a.Groupings, grouping{Unshared: f.unshared})
		case f.plan.isPrivate():
			a.Samples = append(a.Samples, samples{})
		default:
			a.Contributions = append(a.Contributions, contributions{})
		}
	}
	return a
}

func (f *form) Check(_ any, input *executor.Input) error {
	return f.withBatch(input.Update, func(b *batch) error {
		if f.plan.isPrivate() {
			return b.loadTexts(clientColumn, &b.texts[clientSlot])
		}
		return b.load(f.plan)
	})
}

func (f *form) withBatch(update *schemas.Update, use func(*batch) error) error {
	if update.Rows == nil {
		return errors.New("queries need the rows of a tabular decoder, as a pipeline with rounds.mode: window gives")
	}
	b := f.batches.Get().(*batch)
	b.source, b.count = update.Rows, update.Rows.Len()
	err := use(b)
	b.release()
	f.batches.Put(b)
	return err
}

func (f *form) Accumulate(lane any, input *executor.Input) (any, error) {
	a := lane.(*accumulator)
	return a, f.withBatch(input.Update, func(b *batch) error {
		if f.plan.isPrivate() {
			return a.addPrivately(f.plan, b, input)
		}
		if err := b.load(f.plan); err != nil {
			return err
		}
		a.notice(f.plan, b, input.Update)
		b.compute(f.plan)
		for i := range a.Groupings {
			a.Groupings[i].add(f.plan.queries[i], b)
		}
		for i, c := range a.Contributions {
			c.add(f.plan.queries[i], b)
		}
		return nil
	})
}

// notice counts a batch's rows, devices and columns.
func (a *accumulator) notice(p *plan, b *batch, update *schemas.Update) {
	a.Time, a.Rows = update.Time.UnixMilli(), a.Rows+int64(b.count)
	for _, device := range b.texts[clientSlot].hashes[:b.count] {
		a.Devices.Add(device)
	}
	a.Sightings.add(p, b)
}

func (f *form) Merge(earlier, later any) (any, error) {
	a, other := earlier.(*accumulator), later.(*accumulator)
	a.Devices.Merge(&other.Devices)
	f.merge(a, other, moveGroup)
	return a, nil
}

// merge joins all but the devices.
func (f *form) merge(a, other *accumulator, take taking) {
	a.Rows += other.Rows
	a.Sightings.merge(&other.Sightings)
	for i := range a.Groupings {
		a.Groupings[i].merge(f.plan.queries[i], &other.Groupings[i], take)
	}
	for i, s := range a.Samples {
		s.merge(f.plan.queries[i], other.Samples[i])
	}
	for i, c := range a.Contributions {
		c.merge(f.plan.queries[i], other.Contributions[i])
	}
}

func (f *form) Report(merged any) (any, error) { return merged, nil }

func (f *form) Update(report any, totals executor.Totals) (_ executor.Result, err error) {
	w, a, devices := f.frame(report.(*accumulator))
	p, start, end := f.plan, utc(w.Start), utc(w.End)
	queries := map[string]any{}
	stats := map[string]any{
		"window_start": start.Format(time.RFC3339Nano), "window_end": end.Format(time.RFC3339Nano),
		"clients": int64(devices), "weight": float64(devices), "queries": queries,
	}
	if w.ShowRevision {
		stats[revisionColumn] = w.Revision
	}
	shown := make([][]*group, len(p.queries))
	var unseen []string
	switch {
	case p.Privacy == nil:
		stats["rows"] = a.Rows
		for i, q := range p.queries {
			shown[i], queries[q.Name] = a.Groupings[i].report(q)
		}
		if absent := a.Sightings.describe(p); absent != "" && !f.unshared {
			stats["absent_columns"] = absent
		}
	case p.isPrivate():
		shown, unseen, err = p.releasePrivately(a, devices, f.key, totals.Parallel, stats)
	default:
		shown, err = p.releaseFirst(a, devices, f.key, totals.Parallel, stats)
	}
	if err != nil {
		return executor.Result{}, err
	}
	tables := map[string]any{}
	for i, q := range p.queries {
		table := q.table(start, end, shown[i])
		if w.ShowRevision {
			table = withRevision(table, w.Revision)
		}
		tables[q.Name] = table
		if p.Privacy != nil {
			queries[q.Name] = map[string]any{"groups": int64(len(shown[i]))}
		}
	}
	return executor.Result{State: state{}, Metrics: tables, Stats: stats, Absent: a.Sightings.absent(p), Unseen: unseen}, nil
}

const accumulatorVersion = int64(2)

func (f *form) SaveAccumulator(lane any) any {
	var data bytes.Buffer
	// Every field has a type that gob can encode, and a buffer takes any write.
	_ = gob.NewEncoder(&data).Encode(lane)
	return map[string]any{"version": accumulatorVersion, "gob": data.Bytes()}
}

func (f *form) LoadAccumulator(saved any) (any, error) {
	tree, _ := saved.(map[string]any)
	data, _ := tree["gob"].([]byte)
	if tree["version"] != accumulatorVersion {
		return nil, errors.New("it is not a window's accumulator of this version")
	}
	a, like := new(accumulator), f.Zero().(*accumulator)
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(a); err != nil {
		return nil, fmt.Errorf("a window's accumulator is damaged: %w", err)
	}
	if len(a.Groupings) != len(like.Groupings) || len(a.Samples) != len(like.Samples) || len(a.Contributions) != len(like.Contributions) {
		return nil, errors.New("the accumulator belongs to other queries")
	}
	for i := range a.Groupings {
		a.Groupings[i].index()
	}
	return a, nil
}
