package schemas

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/jsonrows"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// What a row has in a column that may hold a variable.
const (
	hasVariable = iota
	hasNull
	hasText
)

// readMetric gives NaN for a null, and for text that is no number.
func (c *column) readMetric(r *row) (float64, *Rejection) {
	const need = "a metric is one number"
	if value, isPlain := c.plainNumber(r); isPlain {
		return value, nil
	}
	v, rejection := c.cell(r)
	if rejection != nil {
		return 0, rejection
	}
	if c.isNote(v, r, true) && !r.decoder.settings.Report {
		return math.NaN(), nil
	}
	value, _, rejection := c.number(r, need)
	return value, rejection
}

// isNote recognises a cell that an update ignores, since it is not meant as a number.
// Text is meant so only if its format has no other way, or its name declares it.
func (c *column) isNote(v *cell.Value, r *row, declared bool) bool {
	switch v.Kind {
	case cell.Text, cell.Untyped:
		text, copied := v.Text(), *v
		if !declared && (v.Kind == cell.Text || spelling.IsPadded(text)) {
			return true
		}
		return errors.Is(r.decoder.texts.settle(&copied, c.decimal), errWrongType) && !spelling.IsFailedFormula(text) && !spellsList(v)
	case cell.List:
		return v.List.Kind == cell.Text
	case cell.Time, cell.Date, cell.TimeOfDay, cell.UUID:
		return !declared
	default:
		return false
	}
}

func spellsList(v *cell.Value) bool { return v.Kind == cell.Untyped && spelling.StartsList(v.Text()) }

func (d *Decoder) readVariables(l *layout, u *Update, r *row) *Rejection {
	u.Variables = slices.Grow(u.Variables[:0], len(l.variables))[:len(l.variables)]
	d.has = d.has[:0]
	spent, allowance := 0, d.allowance
	if l.copies {
		allowance -= d.reader.Decompressed()
	}
	for n := range l.variables {
		column, v := &l.variables[n], &u.Variables[n]
		// Measuring a text scans it, and many rows may share a long one.
		if column.tensor == nil && column.textSize(r)*d.rows > allowance && d.totalCost(l, allowance) > allowance {
			return rejectExpansion(allowance)
		}
		a, i, cost, err := column.measure(&d.tensors, r)
		if err != nil {
			return rejectColumn(&column.Column, err)
		}
		// Only a row above its even share needs the other rows looked at. So
		// the verdict never depends on which rows were read before.
		spent += cost
		if (spent > allowance || spent*d.rows > allowance) && d.totalCost(l, allowance) > allowance {
			return rejectExpansion(allowance)
		}
		if limit := d.reader.MaxExpansion; l.copies && limit > 0 && spent+d.reader.Decompressed() > limit {
			return Reject(ReasonTooLarge, "the row's variables expand to more than %d bytes, which is far more than the model", limit)
		}
		has := byte(hasVariable)
		var rejection *Rejection
		switch {
		case column.tensor == nil:
			has, rejection = column.readCell(v, r)
		case a == nil:
			has = hasNull
		default:
			v.DType, v.Flat, v.Null = column.dtype, column.tensor.Flat, false
			v.Data, v.Shape, err = d.tensors.Read(column.tensor, a, i, v.Shape[:0])
			if err != nil && !d.takeNullAsNaN(err, column, v) {
				return rejectColumn(&column.Column, err)
			}
		}
		if has == hasVariable && len(v.Data) == 0 && column.skipsEmpty && !d.keepsNulls {
			has = hasNull
		}
		if has != hasVariable {
			*v = Variable{Null: true}
			d.has = append(append(d.has, make([]byte, n-len(d.has))...), has)
		} else if column.quantization != nil && rejection == nil {
			rejection = column.quantization.restore(&v.Tensor, r, &d.tensors.Scratch)
		}
		if rejection != nil {
			return rejection
		}
	}
	if len(d.has) > 0 && (!d.keepsNulls || slices.Contains(d.has, hasText)) {
		// A row is the same whether it lacks a column or has a null in another row's.
		u.Variables = slices.DeleteFunc(u.Variables, func(v Variable) bool { return v.Null })
		u.Columns = l.subset(d.has)
	}
	return nil
}

// takeNullAsNaN gives a tensor with a null the fate that it has in JSON, where writers put
// null for NaN. Its other elements no longer matter, so all become NaN.
func (d *Decoder) takeNullAsNaN(err error, column *variableColumn, v *Variable) bool {
	if !errors.Is(err, arrowipc.ErrNullNumber) || d.keepsNulls || column.quantization != nil {
		return false
	}
	if !v.DType.IsFloat() {
		v.DType = Float64
	}
	// Many rows and columns may share one list, so each has only its part of the allowance.
	size := v.Len() * v.DType.Size()
	if size > min(d.allowance, cmp.Or(d.reader.MaxExpansion, d.allowance))/d.rows/len(d.header.columns) {
		return false
	}
	v.Data = d.tensors.Scratch.Take(size)
	for i := range v.Data {
		// A float of any width with all its bits set is NaN.
		v.Data[i] = 0xff
	}
	return true
}

func rejectExpansion(allowance int) *Rejection {
	return Reject(ReasonTooLarge, "the record's variables expand to more than %d bytes, the limit for its size", allowance)
}

// maxSubsetNames bounds the memory of a layout's subsets.
const maxSubsetNames = 1 << 10

// subset names the variables of a row, given what it has in the first of their columns.
func (l *layout) subset(has []byte) *Columns {
	if names, known := l.subsets[string(has)]; known {
		return names
	}
	names := &Columns{Metrics: l.names.Metrics, Ignored: slices.Clone(l.names.Ignored)}
	for n, name := range l.names.Variables {
		if n >= len(has) || has[n] == hasVariable {
			names.Variables = append(names.Variables, name)
		} else if has[n] == hasText && !l.isKind(name) {
			names.Ignored = append(names.Ignored, l.variables[n].Name)
		}
	}
	slices.Sort(names.Ignored)
	if l.subsets == nil || len(l.subsets)*len(l.columns) > maxSubsetNames {
		l.subsets = map[string]*Columns{}
	}
	l.subsets[string(has)] = names
	return names
}

// measure bounds the bytes that reading a variable takes. An event's are bounded by its own limits.
func (column *variableColumn) measure(tensors *arrowipc.Tensors, r *row) (a *arrowipc.Array, i, cost int, err error) {
	if column.Field == nil {
		return nil, 0, 0, nil
	}
	if a, i, err = column.Locate(r.batch, r.index); a == nil {
		return nil, 0, 0, err
	}
	if column.tensor == nil {
		return a, i, spelledCost(a, i), nil
	}
	if cost, err = tensors.Measure(column.tensor, a, i); err != nil {
		return nil, 0, 0, err
	}
	if column.quantization != nil {
		cost += cost / column.dtype.Size() * Float32.Size()
	}
	return a, i, cost, nil
}

// textSize is the least that measure gives for Arrow's text, and 0 for any other cell.
func (column *variableColumn) textSize(r *row) int {
	if column.Field == nil {
		return 0
	}
	a, i, _ := column.Locate(r.batch, r.index)
	if a == nil || !a.Field.Text {
		return 0
	}
	text, _ := a.Bytes(i)
	return len(text)
}

// spelledCost allows for each number in a text to be gathered, moved and copied.
func spelledCost(a *arrowipc.Array, i int) int {
	if !a.Field.Text {
		return 0
	}
	// Text that cannot be found is rejected when it is read.
	text, _ := a.Bytes(i)
	words, inWord := 0, false
	for _, b := range text {
		separates := b <= ' ' || b == ',' || b == ';' || b == '[' || b == ']' || b == '"'
		if !separates && !inWord {
			words++
		}
		inWord = !separates
	}
	return max(len(text), 3*Float64.Size()*words)
}

// totalCost sums all rows, since rows can share their bytes. It stops once the
// sum is past the allowance.
func (d *Decoder) totalCost(l *layout, allowance int) int {
	if d.total > 0 {
		return d.total
	}
	// d.tensors is between Measure and Read.
	var tensors arrowipc.Tensors
	for number := range d.rows {
		r := d.row(number)
		for n := range l.variables {
			// A value that cannot be measured is never read, so it costs nothing.
			_, _, cost, _ := l.variables[n].measure(&tensors, &r)
			d.total += cost
			if d.total > allowance {
				return d.total
			}
		}
	}
	return d.total
}

// readCell reads a variable whose cell has a type of its own.
func (column *variableColumn) readCell(to *Variable, r *row) (has byte, _ *Rejection) {
	const need = "a variable is a number, or lists of numbers with one length at each depth"
	d := r.decoder
	v, rejection := column.cell(r)
	switch {
	case rejection != nil:
		return 0, rejection
	case column.isNote(v, r, column.declared):
		return hasText, nil
	case spellsList(v):
		defer d.spelled.Reset()
		list, err := jsonrows.ReadList(v.Bytes, &d.spelled)
		if err != nil {
			return 0, Reject(ReasonSchema, "column %s is no list of numbers: %v", arrowipc.Quote(column.Name), err)
		}
		*v = list
	default:
		if rejection := column.unfit(v, d.texts.settle(v, column.decimal), need); rejection != nil {
			return 0, rejection
		}
	}
	switch {
	case v.Kind == cell.Null:
		return hasNull, nil
	case column.misplaced:
		return 0, column.misfit(v, errWrongType, column.Name, "a struct")
	case !to.set(v, &d.tensors.Scratch):
		return 0, column.unfit(v, errWrongType, need)
	}
	return hasVariable, nil
}

// set copies a number or a tensor, and reports false for anything else.
func (to *Variable) set(v *cell.Value, scratch *arrowipc.Arena) bool {
	single := [1]uint64{v.Bits}
	kind, words := v.Kind, single[:]
	to.Shape, to.Null = to.Shape[:0], false
	switch kind {
	case cell.List:
		kind, words, to.Shape = v.List.Kind, v.List.Words, append(to.Shape, v.List.Shape...)
	case cell.Numeral, cell.Decimal, cell.Duration:
		x, _ := numberOf(v)
		kind, single[0] = cell.Float64, math.Float64bits(x)
		if math.Abs(x) >= 1<<53 {
			if n, exact, _ := wholeOf(v, 0); exact {
				kind, single[0] = cell.Int, uint64(n)
			}
		}
	}
	dtype, isNumber := dtypeOfKind[kind]
	if !isNumber {
		return false
	}
	to.DType, to.Flat, to.Data = dtype, len(to.Shape) == 1, scratch.Take(len(words)*dtype.Size())
	for i, word := range words {
		switch dtype {
		case Uint8:
			to.Data[i] = byte(word)
		case Float32:
			binary.LittleEndian.PutUint32(to.Data[4*i:], math.Float32bits(float32(math.Float64frombits(word))))
		default:
			binary.LittleEndian.PutUint64(to.Data[8*i:], word)
		}
	}
	return true
}

var dtypeOfKind = map[cell.Kind]DType{cell.Bool: Uint8, cell.Int: Int64, cell.Uint: Uint64, cell.Float32: Float32, cell.Float64: Float64}
