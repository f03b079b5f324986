package schemas

import (
	"errors"
	"math"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/spelling"
	"github.com/fedstreamer/streamer/internal/kernels/half"
)

// row locates one update.
type row struct {
	decoder *Decoder
	// batch and index are for Arrow.
	batch []arrowipc.Array
	index int
	// number counts through the record's rows.
	number int
}

// column is where rows have a cell: in an Arrow column, or at a place in an event.
type column struct {
	// Column has only a Name in an event.
	arrowipc.Column
	place  int
	isList bool
	// constant is the cell of every row, in a column that a file's folder gives.
	constant *cell.Value

	untyped, bfloat16 bool
	decimal           spelling.Marks
}

// arrow gives the type of an Arrow column's values, or nil in an event.
func (c *column) arrow() *arrowipc.Field {
	if c.Field == nil {
		return nil
	}
	return c.Field.Decoded()
}

// plain finds a value of one of Arrow's usual kinds, which most updates have and which
// means what it is. It gives nil for a null or any other value, which cell then reads.
func (c *column) plain(r *row, kind arrowipc.Kind) (*arrowipc.Array, int) {
	if c.Field == nil || c.Field.Kind != kind || c.bfloat16 || c.Field.Extension != "" {
		return nil, 0
	}
	a, i, _ := c.Locate(r.batch, r.index)
	return a, i
}

// plainNumber is plain for integers and floats.
func (c *column) plainNumber(r *row) (float64, bool) {
	if c.Field != nil && c.Field.IsNumber() {
		if a, i := c.plain(r, c.Field.Kind); a != nil {
			return a.Float(i), true
		}
	}
	return 0, false
}

// cell gives a row's value, which is valid until the next call.
func (c *column) cell(r *row) (*cell.Value, *Rejection) {
	d := r.decoder
	v := &d.value
	if c.constant != nil {
		*v = *c.constant
		return v, nil
	}
	if c.Field == nil {
		*v = d.events.row(r.number)[c.place].Value
		return v, nil
	}
	a, i, err := c.Locate(r.batch, r.index)
	switch {
	case a == nil:
		*v = cell.Value{}
	case c.bfloat16:
		*v = cell.OfFloat32(half.FromBFloat16(uint16(a.Int(i))))
	case d.settings.First:
		err = firstCell(a, i, v)
	default:
		err = a.Cell(i, v, &d.digits)
	}
	if err != nil {
		return nil, rejectColumn(&c.Column, err)
	}
	if c.untyped && v.Kind == cell.Text {
		v.Kind = cell.Untyped
	}
	return v, nil
}

// settled is cell for a role that takes text for the number that it spells. Need says what the role needs.
func (c *column) settled(r *row, need string) (*cell.Value, *Rejection) {
	v, rejection := c.cell(r)
	if rejection != nil || !isText(v) {
		return v, rejection
	}
	return v, c.unfit(v, r.decoder.texts.settle(v, c.decimal), need)
}

// number gives NaN for a null.
func (c *column) number(r *row, need string) (value float64, present bool, _ *Rejection) {
	v, rejection := c.settled(r, need)
	if rejection != nil || v.Kind == cell.Null {
		return math.NaN(), false, rejection
	}
	value, isNumber := numberOf(v)
	if !isNumber {
		return 0, false, c.unfit(v, errWrongType, need)
	}
	return value, true, nil
}

// exactBelow is where a cell's type of float starts to skip whole numbers.
func (c *column) exactBelow(v *cell.Value) float64 {
	switch {
	case v.Kind != cell.Float32:
		return 1 << 53
	case c.bfloat16:
		return 1 << 8
	case c.Field != nil && c.arrow().Width == 2:
		return 1 << 11
	default:
		return 1 << 24
	}
}

// unfit explains an error of a cell's meaning, if there is one.
func (c *column) unfit(v *cell.Value, err error, need string) *Rejection {
	switch {
	case err == nil:
		return nil
	case !errors.Is(err, errWrongType):
		return Reject(ReasonSchema, "column %s %v", arrowipc.Quote(c.Name), err)
	case c.Field != nil:
		return Reject(ReasonSchema, "column %s is a %s, but %s", arrowipc.Quote(c.Name), c.arrow().TypeName, need)
	default:
		return Reject(ReasonSchema, "column %s is a %s, but %s", arrowipc.Quote(c.Name), v.TypeName(), need)
	}
}

func rejectColumn(column *arrowipc.Column, err error) *Rejection {
	return Reject(reasonFor(err), "column %s: %v", arrowipc.Quote(column.Name), err)
}

func reasonFor(err error) Reason {
	if fault, ok := errors.AsType[*arrowipc.Error](err); ok {
		return Reason(fault.Cause)
	}
	if errors.Is(err, cell.ErrTooLarge) {
		return ReasonTooLarge
	}
	return ReasonMalformed
}
