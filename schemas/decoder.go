package schemas

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/kernels/half"
)

// Limits on updates. Past one, the reason is too_large.
const (
	// MaxRecordSize is in bytes, and applies after chunks are joined.
	MaxRecordSize = 16 << 30
	// MaxIDLength is the most bytes in a client_id or update_id.
	MaxIDLength = 1024

	maxNameLength = 1024
)

// Decoder reads updates from records. It is safe on any bytes, and for
// ordinary uncompressed records it neither copies tensors nor allocates.
// One goroutine uses it at a time.
//
// A variable's Data points into the record or into the Decoder's scratch
// memory. It stays valid through later calls of Decode and Row, until Recycle.
type Decoder struct {
	reader  arrowipc.Reader
	tensors arrowipc.Tensors
	layout  *layout
	key     []byte

	tabular bool
	run     Rows

	// allowance bounds the summed cost of the record's variables.
	allowance int
	// total is that sum, or 0 while nobody has needed it.
	total int

	// lent is set if Row has handed out data since the last Recycle.
	lent bool
	// retired counts the decompressed bytes of earlier records that are still lent.
	retired int
}

// NewDecoder makes a Decoder.
func NewDecoder() *Decoder { return &Decoder{} }

// SetMaxExpansion bounds the bytes that a record may decompress to, and that one
// row's variables may take when they have to be copied. With 0, which is the
// default, only the record's size bounds them.
func (d *Decoder) SetMaxExpansion(bytes int) { d.reader.MaxExpansion = bytes }

// Decode opens a record, whose key and value must stay untouched while its
// rows are in use. Its error is a *Rejection of the whole record. Rows are
// checked only by Row, which also reports unsuitable columns, so that the
// rejection can name the client.
func (d *Decoder) Decode(key, value []byte) (rows int, err error) {
	if d.lent {
		d.retired += d.reader.Decompressed()
	} else {
		d.reader.Scratch.Reset()
	}
	if err := d.open(value); err != nil {
		d.reader.Close()
		return 0, err
	}
	schema := d.reader.Schema()
	if schema.Derived == nil {
		schema.Derived = newLayout(schema)
	}
	d.layout, d.key = schema.Derived.(*layout), key
	d.allowance, d.total = arrowipc.Budget(len(value)), 0
	if d.layout.copies {
		d.allowance -= d.reader.Decompressed()
	}
	return d.reader.Rows(), nil
}

func (d *Decoder) open(value []byte) *Rejection {
	if len(value) == 0 {
		return Reject(ReasonMalformed, "the record has no value: it is empty or a tombstone")
	}
	if len(value) > MaxRecordSize {
		return Reject(ReasonTooLarge, "the record has %d bytes; the limit is %d", len(value), MaxRecordSize)
	}
	if err := d.reader.Open(value); err != nil {
		return Reject(reasonFor(err), "%v", err)
	}
	if d.reader.Rows() == 0 {
		return Reject(ReasonMalformed, "the record has a schema but no rows")
	}
	return nil
}

// Row fills u with row i of the record last decoded, reusing u's slices. Rows
// may be read in any order, and again. A *Rejection harms that row only, and u
// then holds whichever of ClientID and Round could be read.
//
// Row does not check that variables are finite, or that they fit a model.
func (d *Decoder) Row(i int, u *Update) error {
	if i < 0 || i >= d.reader.Rows() {
		return fmt.Errorf("schemas: no row %d in a record of %d", i, d.reader.Rows())
	}
	batch, index := d.reader.Row(i)
	if d.tabular {
		if rejection := d.fillTabular(u, &row{batch, index, i, d.reader.Rows()}); rejection != nil {
			return rejection
		}
		return nil
	}
	d.lent = true
	if rejection := d.fill(u, &row{batch, index, i, d.reader.Rows()}); rejection != nil {
		u.Variables, u.Metrics = u.Variables[:0], u.Metrics[:0]
		return rejection
	}
	return nil
}

// Recycle frees scratch memory for reuse, which ends the life of all Data
// handed out so far. The record last decoded can still be read with Row.
func (d *Decoder) Recycle() {
	d.tensors.Scratch.Reset()
	d.lent, d.retired = false, 0
}

// Held is the number of scratch bytes that Recycle would free.
func (d *Decoder) Held() int { return d.retired + d.tensors.Scratch.Used() }

// Decompressed is the number of bytes that the record last decoded expanded to.
// The Decoder keeps them until the next Decode.
func (d *Decoder) Decompressed() int { return d.reader.Decompressed() }

// row locates one update.
type row struct {
	batch []arrowipc.Array
	index int
	// number counts through the record's rows.
	number, rows int
}

func (d *Decoder) fill(u *Update, r *row) *Rejection {
	l := d.layout
	u.Columns, u.UpdateID, u.Weight, u.Time = l.columns, u.UpdateID[:0], 1, time.Time{}
	badClient, badRound := l.readClientID(u, r, d.key), l.readRound(u, r)
	switch {
	case l.fault != nil:
		// A copy, because callers may add to the detail.
		return &Rejection{l.fault.Reason, l.fault.Detail}
	case badClient != nil:
		return badClient
	case badRound != nil:
		return badRound
	}
	if rejection := l.readOptional(u, r); rejection != nil {
		return rejection
	}
	u.Metrics = u.Metrics[:0]
	for i := range l.metrics {
		value, _, rejection := l.metrics[i].read(r)
		if rejection != nil {
			return rejection
		}
		u.Metrics = append(u.Metrics, value)
	}
	return d.readVariables(u, r)
}

func (d *Decoder) readVariables(u *Update, r *row) *Rejection {
	variables := d.layout.variables
	u.Variables = slices.Grow(u.Variables[:0], len(variables))[:len(variables)]
	spent := 0
	for n := range variables {
		column, v := &variables[n], &u.Variables[n]
		a, i, cost, err := column.measure(&d.tensors, r)
		if err != nil {
			return rejectColumn(&column.Column, err)
		}
		if a == nil {
			*v = Variable{Null: true}
			continue
		}
		// Only a row above its even share needs the other rows looked at. So
		// the verdict never depends on which rows were read before.
		spent += cost
		if (spent > d.allowance || spent*r.rows > d.allowance) && d.totalCost() > d.allowance {
			return Reject(ReasonTooLarge, "the record's variables expand to more than %d bytes, the limit for its size", d.allowance)
		}
		if limit := d.reader.MaxExpansion; d.layout.copies && limit > 0 && spent+d.reader.Decompressed() > limit {
			return Reject(ReasonTooLarge, "the row's variables expand to more than %d bytes, which is far more than the model", limit)
		}
		v.DType, v.Flat, v.Null = column.dtype, column.tensor.Flat, false
		if v.Data, v.Shape, err = d.tensors.Read(column.tensor, a, i, v.Shape[:0]); err != nil {
			return rejectColumn(&column.Column, err)
		}
		if column.quantization != nil {
			if rejection := column.quantization.restore(&v.Tensor, r, &d.tensors.Scratch); rejection != nil {
				return rejection
			}
		}
	}
	return nil
}

func (column *variableColumn) measure(tensors *arrowipc.Tensors, r *row) (a *arrowipc.Array, i, cost int, err error) {
	if a, i, err = column.Locate(r.batch, r.index); a == nil {
		return nil, 0, 0, err
	}
	if cost, err = tensors.Measure(column.tensor, a, i); err != nil {
		return nil, 0, 0, err
	}
	if column.quantization != nil {
		cost += cost / column.dtype.Size() * Float32.Size()
	}
	return a, i, cost, nil
}

// totalCost sums all rows, since rows can share their bytes. It stops once the
// sum is past the allowance.
func (d *Decoder) totalCost() int {
	if d.total > 0 {
		return d.total
	}
	// d.tensors is between Measure and Read.
	var tensors arrowipc.Tensors
	for number := range d.reader.Rows() {
		var r row
		r.batch, r.index = d.reader.Row(number)
		for n := range d.layout.variables {
			// A value that cannot be measured is never read, so it costs nothing.
			_, _, cost, _ := d.layout.variables[n].measure(&tensors, &r)
			d.total += cost
			if d.total > d.allowance {
				return d.total
			}
		}
	}
	return d.total
}

// numberColumn is a column with one number or bool in each row.
type numberColumn struct {
	arrowipc.Column
	bfloat16 bool
}

// read gives NaN for a null.
func (c *numberColumn) read(r *row) (value float64, present bool, _ *Rejection) {
	a, i, err := c.Locate(r.batch, r.index)
	switch {
	case err != nil:
		return 0, false, rejectColumn(&c.Column, err)
	case a == nil:
		return math.NaN(), false, nil
	case c.bfloat16:
		return float64(half.FromBFloat16(uint16(a.Int(i)))), true, nil
	default:
		return a.Float(i), true, nil
	}
}

func rejectColumn(column *arrowipc.Column, err error) *Rejection {
	return Reject(reasonFor(err), "column %s: %v", arrowipc.Quote(column.Name), err)
}

func reasonFor(err error) Reason {
	if fault, ok := errors.AsType[*arrowipc.Error](err); ok {
		return Reason(fault.Cause)
	}
	return ReasonMalformed
}
