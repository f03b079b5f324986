package simulation

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/fedstreamer/streamer/sources"
)

// warnings is a process's log. It keeps the warnings that something was lost,
// without which the oracle allows no loss.
type warnings struct {
	mutex      sync.Mutex
	skipped    []skip
	gapsBefore []int64
	crossed    []gap
}

// gap is the rounds that a process went on without folding, up to the one before next.
type gap struct{ first, next int64 }

func (g gap) has(round int64) bool { return g.first <= round && round < g.next }

// skip is a range of deleted records, ends included, that a process went on without.
type skip struct {
	partition   string
	first, last int64
}

func (s skip) covers(at position) bool {
	return s.first <= at.Offset && at.Offset <= s.last && s.partition == sources.Partition{Topic: "memory", Index: at.Partition}.String()
}

func (w *warnings) Handle(_ context.Context, record slog.Record) error {
	values := map[string]slog.Value{}
	for attribute := range record.Attrs {
		values[attribute.Key] = attribute.Value
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	switch record.Message {
	case "skipping deleted updates":
		w.skipped = append(w.skipped, skip{values["partition"].String(), values["from"].Int64(), values["to"].Int64()})
	case "a sink will have a gap":
		w.gapsBefore = append(w.gapsBefore, values["goes_on_at"].Int64())
	case "going on from a state in the ledger; a sink that lacks the rounds before it will have a gap":
		w.crossed = append(w.crossed, gap{values["from"].Int64(), values["goes_on_at"].Int64()})
	}
	return nil
}

func (*warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (w *warnings) WithAttrs([]slog.Attr) slog.Handler             { return w }
func (w *warnings) WithGroup(string) slog.Handler                  { return w }

func (w *warnings) skips() []skip {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return slices.Clone(w.skipped)
}

func (w *warnings) gaps() []int64 {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return slices.Clone(w.gapsBefore)
}

func (w *warnings) crossings() []gap {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return slices.Clone(w.crossed)
}
