package cell

import (
	"bytes"
	"math"
	"strconv"

	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// Items is the content of a list. Only a tensor is of use to a pipeline.
type Items struct {
	// Kind is Float64, Float32 or Int for a tensor. It is Text for a list with no numbers,
	// and Other for one that is ragged or has numbers among other things.
	Kind Kind
	// Shape has a dimension for each level of lists.
	Shape []int
	// Words has the elements in row-major order, each as Value.Bits would.
	Words []uint64
	// Values has the items as they were, if Rows.KeepsItems is set.
	Values []Value
}

// NoTensor marks a list whose declared items are no numbers. It is then none even if it is
// empty or its texts spell some, as in Arrow.
func (v *Value) NoTensor() {
	if v.Kind == List {
		v.List.Kind = Text
	}
}

// lists gathers the lists of a record.
type lists struct {
	done   []Items
	words  []uint64
	shapes []int
	items  int

	// open has the items so far of each list that is open, and shape the length of the
	// first that closed at each depth, or -1.
	open, shape []int
	// values has those items themselves, if they are kept.
	values [][]Value
	// first is where the outermost list's words start, and depth how deep its numbers lie.
	first, depth int
	// kinds is the set of the kinds of its numbers.
	kinds uint32
	// The words are integers until the first number that is none.
	fractional, beyondFloat, ragged, hasText bool
}

func (l *lists) reset() {
	if l.items > 0 {
		clear(l.done)
		*l = lists{done: emptied(l.done), words: emptied(l.words), shapes: emptied(l.shapes), open: l.open[:0], shape: l.shape}
	}
}

func (r *Rows) countItem() {
	r.lists.items++
	if r.lists.items > MaxItems {
		r.exceed("its lists have more than %d numbers and lists", MaxItems)
	}
	if open := r.lists.open; len(open) > 0 {
		open[len(open)-1]++
	}
}

// OpenList starts a list, which is an item of the open list if there is one.
func (r *Rows) OpenList() {
	l := &r.lists
	r.countItem()
	if len(l.open) == 0 {
		l.shape, l.first, l.depth, l.kinds = l.shape[:0], len(l.words), 0, 0
		l.fractional, l.beyondFloat, l.ragged, l.hasText = false, false, false, false
	}
	l.open = append(l.open, 0)
	if r.KeepsItems {
		l.values = append(l.values, nil)
	}
	if len(l.open) > len(l.shape) {
		l.shape = append(l.shape, -1)
	}
	if len(l.open) > MaxDepth {
		r.exceed("its lists nest more than %d deep", MaxDepth)
	}
}

// Item adds a value that is no list to the open list. A record or map in a list is
// an item of kind Other.
func (r *Rows) Item(value Value) {
	l := &r.lists
	r.countItem()
	if r.err != nil {
		return
	}
	if r.KeepsItems {
		l.keep(value)
	}
	switch value.Kind {
	case Null:
		l.addFloat(math.NaN()) // as JavaScript writes it
	case Bool, Int:
		l.addInteger(int64(value.Bits))
	case Uint:
		if value.Bits > math.MaxInt64 {
			l.addFloat(float64(value.Bits))
		} else {
			l.addInteger(int64(value.Bits))
		}
	case Float32, Float64:
		l.addFloat(value.Float())
	case Decimal:
		x, _ := spelling.PlainNumber(string(value.AppendDecimal(nil)))
		l.addFloat(x)
	case Numeral, Text, Untyped:
		if !l.addSpelled(value.Text()) {
			l.hasText = true
			return
		}
	default:
		l.hasText = true
		return
	}
	l.kinds |= 1 << value.Kind
	l.ragged = l.ragged || (l.depth != 0 && l.depth != len(l.open))
	l.depth = len(l.open)
}

// keep adds an item to the values of the open list, if there is one.
func (l *lists) keep(item Value) {
	if last := len(l.values) - 1; last >= 0 {
		item.Bytes = bytes.Clone(item.Bytes)
		l.values[last] = append(l.values[last], item)
	}
}

func (l *lists) addSpelled(text string) bool {
	x, isNumber := spelling.PlainNumber(text)
	if !isNumber || spelling.IsPadded(text) {
		return false
	}
	if !l.fractional && spelling.IsInteger(text) && text != "-0" {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			l.addInteger(n)
			return true
		}
	}
	l.addFloat(x)
	return true
}

func (l *lists) addInteger(n int64) {
	if l.fractional {
		l.addFloat(float64(n))
		return
	}
	l.beyondFloat = l.beyondFloat || n > 1<<53 || n < -1<<53
	l.words = append(withRoom(l.words), uint64(n))
}

func (l *lists) addFloat(x float64) {
	l.turnToFloats()
	l.words = append(withRoom(l.words), math.Float64bits(x))
}

func (l *lists) turnToFloats() {
	if !l.fractional {
		l.fractional = true
		for i := l.first; i < len(l.words); i++ {
			l.words[i] = math.Float64bits(float64(int64(l.words[i])))
		}
	}
}

// CloseList ends the open list. The outermost list's value is for Set, and an inner
// one's is of no use.
func (r *Rows) CloseList() Value {
	l := &r.lists
	level := len(l.open) - 1
	l.ragged = l.ragged || (l.shape[level] >= 0 && l.shape[level] != l.open[level])
	l.shape[level], l.open = l.open[level], l.open[:level]
	var values []Value
	if r.KeepsItems {
		values, l.values = l.values[level], l.values[:level]
		l.keep(Value{Kind: List, List: &Items{Values: values}})
	}
	if level > 0 || r.err != nil {
		return Value{}
	}
	kind := l.finish()
	l.shapes = append(l.shapes, l.shape...)
	l.done = append(l.done, Items{kind, l.shapes[len(l.shapes)-len(l.shape):], l.words[l.first:], values})
	return Value{Kind: List, List: &l.done[len(l.done)-1]}
}

// finish chooses the elements' type. Numbers in text are float64 with or without
// decimals, unless that would lose digits.
func (l *lists) finish() Kind {
	const integers = 1<<Int | 1<<Uint
	switch {
	case l.hasText && l.kinds&^(1<<Null|1<<Text|1<<Untyped) == 0:
		return Text
	case l.hasText || l.ragged || (l.depth != 0 && l.depth != len(l.shape)):
		return Other
	case l.kinds == 1<<Float32:
		return Float32
	case !l.fractional && l.kinds != 0 && (l.beyondFloat || l.kinds&^integers == 0):
		return Int
	default:
		l.turnToFloats()
		return Float64
	}
}
