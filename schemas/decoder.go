package schemas

import (
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/reading"
)

// Limits on updates. Past one, the reason is too_large.
const (
	// MaxRecordSize is in bytes, and applies after chunks are joined.
	MaxRecordSize = 16 << 30
	// MaxIDLength is the most bytes in a client_id or update_id.
	MaxIDLength = 1024

	maxNameLength = 1024
)

// Decoder reads updates from records of Arrow or JSON. It is safe on any bytes, and for
// ordinary uncompressed Arrow it neither copies tensors nor allocates.
// One goroutine uses it at a time.
//
// A variable's Data points into the record or into the Decoder's scratch
// memory. It stays valid through later calls of Decode and Row, until Recycle.
type Decoder struct {
	settings reading.Settings
	tabular  bool
	// keepsNulls gives a null variable as one that is Null, and not as none, and an empty one as it is.
	keepsNulls bool

	reader  arrowipc.Reader
	tensors arrowipc.Tensors
	// events is nil until the first record that is not Arrow.
	events *events

	// These describe the record last decoded. Header is nil unless that is Arrow.
	header    *header
	rows      int
	key       []byte
	timestamp int64
	// withIDs is 1 if an event has an update_id, 0 if none has, and -1 while nobody has asked.
	withIDs int
	// allowance bounds the summed cost of the record's variables.
	allowance int
	// total is that sum, or 0 while nobody has needed it.
	total int
	texts settledTexts

	// lent is set if Row has handed out data since the last Recycle.
	lent bool
	// retired counts the decompressed bytes of earlier records that are still lent.
	retired int

	// The rest is scratch for one call.
	run     Rows
	value   cell.Value
	digits  arrowipc.Digits
	spelled cell.Rows
	has     []byte
}

// NewDecoder makes a Decoder of columns with the standard names. For others, see
// package sources/convert.
func NewDecoder() *Decoder {
	d := NewDecoderFor(reading.Settings{})
	d.keepsNulls = true
	return d
}

// NewDecoderFor makes the Decoder of a pipeline. Only Streamer's own packages can call it.
func NewDecoderFor(settings reading.Settings) *Decoder {
	return &Decoder{
		settings: settings, keepsNulls: settings.First,
		reader: arrowipc.Reader{IgnoreFooter: settings.First}, spelled: cell.Rows{Unlimited: true},
	}
}

// SetMaxExpansion bounds the bytes that a record may decompress to, and that one
// row's variables may take when they have to be copied. With 0, which is the
// default, only the record's size bounds them.
func (d *Decoder) SetMaxExpansion(bytes int) { d.reader.MaxExpansion = bytes }

// SetTimestamp gives the timestamp of the record that is read, in Unix milliseconds.
// It matters only where that is the time of the record's rows.
func (d *Decoder) SetTimestamp(milliseconds int64) { d.timestamp = milliseconds }

func (d *Decoder) recordTime() time.Time {
	if d.timestamp <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(d.timestamp).UTC()
}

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
	if d.header == nil && d.events != nil {
		d.events.rows.Reset()
		d.events.index.close()
	}
	d.header, d.rows, d.key, d.withIDs = nil, 0, key, -1
	d.value.Bytes, d.value.List, d.texts = nil, nil, nil
	d.allowance, d.total = arrowipc.Budget(len(value)), 0
	if err := d.open(value); err != nil {
		d.reader.Close()
		return 0, err
	}
	return d.rows, nil
}

func (d *Decoder) open(value []byte) error {
	if len(value) == 0 {
		return Reject(ReasonMalformed, "the record has no value: it is empty or a tombstone")
	}
	if len(value) > MaxRecordSize {
		return Reject(ReasonTooLarge, "the record has %d bytes; the limit is %d", len(value), MaxRecordSize)
	}
	// Nearly all Arrow starts with this mark, which is quicker to test for.
	isArrow := (len(value) >= 4 && string(value[:4]) == "\xff\xff\xff\xff") || arrowipc.Starts(value)
	if (len(d.settings.Formats) > 0 || !isArrow) && !d.settings.First {
		if claimed, err := d.openEvents(value); claimed {
			return err
		}
	}
	if err := d.reader.Open(value); err != nil {
		if len(value) > 5 && value[0] == 0 {
			return Reject(reasonFor(err), "%v; if the record has a schema's id in Confluent's frame, set source.registry", err)
		}
		return Reject(reasonFor(err), "%v", err)
	}
	if d.reader.Rows() == 0 {
		return Reject(ReasonMalformed, "the record has a schema but no rows")
	}
	schema := d.reader.Schema()
	if schema.Derived == nil {
		schema.Derived = newArrowHeader(schema, &d.settings)
	}
	d.header, d.rows = schema.Derived.(*header), d.reader.Rows()
	return nil
}

func (d *Decoder) openEvents(value []byte) (claimed bool, err error) {
	if d.events == nil {
		d.events = newEvents(&d.settings)
	}
	if claimed, err = d.events.open(value); !claimed || err != nil {
		return claimed, err
	}
	if d.reader.Rows() > 0 {
		d.reader.Close()
	}
	d.rows = d.events.count()
	if d.events.index.current != nil {
		d.useIndex()
	}
	return true, nil
}

func (d *Decoder) row(number int) row {
	if d.header == nil {
		return row{decoder: d, number: number}
	}
	batch, index := d.reader.Row(number)
	return row{d, batch, index, number}
}

func (d *Decoder) headerOf(row int) *header {
	if d.header != nil {
		return d.header
	}
	return d.events.headerOf(row)
}

// Row fills u with row i of the record last decoded, reusing u's slices. Rows
// may be read in any order, and again. A *Rejection harms that row only, and u
// then holds whichever of ClientID and Round could be read.
//
// Row does not check that variables are finite, or that they fit a model.
func (d *Decoder) Row(i int, u *Update) error {
	if i < 0 || i >= d.rows {
		return fmt.Errorf("schemas: no row %d in a record of %d", i, d.rows)
	}
	r := row{decoder: d, number: i}
	if d.header != nil {
		r.batch, r.index = d.reader.Row(i)
	}
	if d.tabular {
		if rejection := d.fillTabular(u, &r); rejection != nil {
			return rejection
		}
		return nil
	}
	d.lent = true
	if rejection := d.fill(u, &r); rejection != nil {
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

func (d *Decoder) fill(u *Update, r *row) (rejection *Rejection) {
	h := d.headerOf(r.number)
	if h.training == nil {
		h.training = newTrainingLayout(h)
	}
	l := h.training
	u.Columns, u.UpdateID, u.Weight, u.Time, u.Kind = l.names, u.UpdateID[:0], 1, time.Time{}, ""
	badClient, badRound := l.readClientID(u, r), l.readRound(u, r)
	switch {
	case l.fault != nil:
		// A copy, because callers may add to the detail.
		return &Rejection{l.fault.Reason, l.fault.Detail}
	case badClient != nil:
		return badClient
	case badRound != nil:
		return badRound
	}
	if rejection = l.readUpdateID(u, r); rejection != nil {
		return rejection
	}
	if l.weight != nil {
		if rejection = l.readWeight(u, r); rejection != nil {
			return rejection
		}
	}
	if l.time != nil || d.settings.RecordTime {
		if u.Time, rejection = l.readTime(r, false); rejection != nil {
			return rejection
		}
	}
	if l.kind != nil {
		u.Kind = l.readKind(r)
	}
	u.Metrics = u.Metrics[:0]
	for _, metric := range l.metrics {
		value, rejection := metric.readMetric(r)
		if rejection != nil {
			return rejection
		}
		u.Metrics = append(u.Metrics, value)
	}
	return d.readVariables(l, u, r)
}
