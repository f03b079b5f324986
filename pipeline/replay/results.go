package replay

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/schemas"
)

// Result sets what a trial made of a round, or of a window, beside what production released.
// Of a window that was released more than once, it has the last revision.
type Result struct {
	// Round is production's and TrialRound the trial's. Each is 0 if that side has no such result.
	Round, TrialRound int64
	// Window is zero in training.
	Window Window
	// Partial says that the trial lacks some of the window's rows, so it is neither released nor compared.
	Partial bool
	// Unknown, unless empty, says why the records do not show what the trial's settings would make of it.
	// A gate must not pass such a result.
	Unknown string
	Changes []Change
}

// Differs reports whether the two sides disagree.
func (r Result) Differs() bool {
	return !r.Partial && r.Unknown == "" && (len(r.Changes) > 0 || r.Round == 0 || r.TrialRound == 0)
}

// The kinds of Change, as seen from production.
const (
	Added   = "added"
	Removed = "removed"
	Changed = "changed"
)

// Change is a row, column, tensor or metric that differs.
type Change struct {
	// Leaf is a path such as "metrics/errors" or "model/dense/kernel".
	Leaf string
	Kind string
	// Column is set if a table has gained or lost it, or its type has changed.
	Column string
	// Group is nil unless the change is a row's. It has the values of the query's group_by.
	Group []Cell
	// Values has the cells of a row that differ, a metric, or a tensor's element that differs most.
	Values []ValuePair
	// Elements counts those of a tensor that differ, and Size all that it has.
	Elements, Size int
}

// Cell is a column's value in a row.
type Cell struct {
	Column string
	Value  any
}

// ValuePair is a value on both sides. Name is a column, an element such as "[17]", "type", or empty for a metric.
type ValuePair struct {
	Name              string
	Production, Trial any
}

// differ finds changes that are larger than its tolerance.
type differ struct{ tolerance float64 }

// side is one side's release. The zero side has none.
type side struct {
	round int64
	value map[string]any
}

func sideOf(h *history.History) side { return side{h.Tip.Round, h.Server.Value()} }

// leaves leaves out the stats, which describe how a result came about.
func (s side) leaves() map[string]any {
	leaves := map[string]any{}
	for _, leaf := range schemas.Flatten(s.value) {
		if _, lazy := leaf.Value.(schemas.Reference); !lazy && leaf.Path[0] != "stats" {
			leaves[leaf.Path.String()] = leaf.Value
		}
	}
	return leaves
}

func (d differ) result(window Window, production, trial side) Result {
	result := Result{Round: production.round, TrialRound: trial.round, Window: window}
	before, after := production.leaves(), trial.leaves()
	all := maps.Clone(before)
	maps.Copy(all, after)
	bothReleased := production.round != 0 && trial.round != 0
	for _, leaf := range slices.Sorted(maps.Keys(all)) {
		was, is := before[leaf], after[leaf]
		var changes []Change
		if _, isTable := all[leaf].(schemas.Table); isTable {
			changes = d.tables(keyed(was), keyed(is))
		}
		if len(changes) == 0 && bothReleased {
			changes = d.leaves(was, is)
		}
		for _, change := range changes {
			change.Leaf = leaf
			result.Changes = append(result.Changes, change)
		}
	}
	return result
}

func (d differ) leaves(was, is any) []Change {
	a, wasTensor := was.(schemas.Tensor)
	b, isTensor := is.(schemas.Tensor)
	_, wasTable := was.(schemas.Table)
	_, isTable := is.(schemas.Table)
	switch {
	case was == nil && is != nil:
		return []Change{{Kind: Added}}
	case is == nil && was != nil:
		return []Change{{Kind: Removed}}
	case wasTensor && isTensor && a.DType == b.DType && slices.Equal(a.Shape, b.Shape):
		return d.tensors(a, b)
	case wasTable && isTable:
		return nil
	case typeOf(was) != typeOf(is):
		return []Change{{Kind: Changed, Values: []ValuePair{{"type", typeOf(was), typeOf(is)}}}}
	case d.same(was, is):
		return nil
	default:
		return []Change{{Kind: Changed, Values: []ValuePair{{"", was, is}}}}
	}
}

func typeOf(leaf any) string {
	if tensor, is := leaf.(schemas.Tensor); is {
		return fmt.Sprintf("%s%v", tensor.DType, tensor.Shape)
	}
	return fmt.Sprintf("%T", leaf)
}

func (d differ) tensors(was, is schemas.Tensor) []Change {
	if bytes.Equal(was.Data, is.Data) {
		return nil
	}
	change, farthest, greatest := Change{Kind: Changed, Size: was.Len()}, 0, 0.0
	for i := range change.Size {
		apart := gap(was.Float(i), is.Float(i))
		if apart > d.tolerance {
			change.Elements++
		}
		if apart > greatest {
			farthest, greatest = i, apart
		}
	}
	if change.Elements == 0 {
		return nil
	}
	change.Values = []ValuePair{{fmt.Sprintf("[%d]", farthest), was.Float(farthest), is.Float(farthest)}}
	return []Change{change}
}

// gap is the distance between two numbers. NaN is equal to itself, and infinitely far from any other.
func gap(a, b float64) float64 {
	switch {
	case a == b || (math.IsNaN(a) && math.IsNaN(b)):
		return 0
	case math.IsNaN(a) || math.IsNaN(b):
		return math.Inf(1)
	default:
		return math.Abs(a - b)
	}
}

func (d differ) same(was, is any) bool {
	a, wasNumber := numberOf(was)
	b, isNumber := numberOf(is)
	if wasNumber && isNumber {
		return gap(a, b) <= d.tolerance
	}
	return (was == nil) == (is == nil) && fmt.Sprint(was) == fmt.Sprint(is)
}

func numberOf(value any) (number float64, is bool) {
	switch value := value.(type) {
	case int64:
		return float64(value), true
	case float64:
		return value, true
	default:
		return 0, false
	}
}
