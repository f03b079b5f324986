package userfiles

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/format/spelling"
)

// sampleSize is how far past a date that may be read two ways another may settle it.
const sampleSize = 2 << 20

// output stamps a file's records with its layout, and emits them.
type output struct {
	columns Columns
	emit    func(record []byte) error
	stamp   reading.Stamp

	// doubt is about a date whose order nothing has shown yet. Records are held until something does.
	doubt    error
	held     [][]byte
	heldSize int
}

func newOutput(columns Columns, emit func([]byte) error) *output {
	o := &output{columns: columns, emit: emit}
	o.stamp.Layout = cell.Layout{Decimal: columns.Decimal, DateOrder: columns.DateOrder}
	o.stamp.Folders = columns.folders
	if mapping := columns.mapping(); columns.Portable && !mapping.IsZero() {
		o.stamp.Columns = &mapping
	}
	return o
}

// sawIDs has the records from now on name their file, so that a window counts the rows of an
// update_id wherever they lie in it, as it would if the file were one record.
func (o *output) sawIDs() {
	if o.stamp.File == 0 && o.columns.File != 0 {
		// The last record of a file that has grown is cut again, and its new rows are no resend.
		o.stamp.File, o.stamp.Part = o.columns.File, o.columns.RowsRead
	}
}

// learnsDates is false for CSV, whose reader has done that.
func (o *output) learnsDates() bool {
	return o.stamp.DateOrder == "" && !o.stamp.Untyped && !o.columns.Private
}

// sawTime is told of each row's time while learnsDates. Where names the row.
func (o *output) sawTime(v *cell.Value, where string, number int) {
	text := strings.TrimSpace(v.Text())
	if v.Kind != cell.Text || spelling.StartsISO(text) || spelling.IsInteger(text) {
		return
	}
	_, shows, err := spelling.ReadTime(text, "")
	if shows != "" {
		o.stamp.DateOrder, o.doubt = shows, nil
	} else if errors.Is(err, spelling.ErrDateOrder) && o.doubt == nil {
		o.doubt = fmt.Errorf("%s %d: the time %q %w", where, number, text, err)
	}
}

func (o *output) add(record []byte) error {
	if o.doubt == nil {
		if err := o.finish(); err != nil {
			return err
		}
		return o.send(record)
	}
	if o.heldSize > sampleSize {
		return o.doubt
	}
	o.held, o.heldSize = append(o.held, bytes.Clone(record)), o.heldSize+len(record)
	return nil
}

func (o *output) finish() error {
	if o.doubt != nil {
		return o.doubt
	}
	for ; len(o.held) > 0; o.held = o.held[1:] {
		if err := o.send(o.held[0]); err != nil {
			return err
		}
	}
	return nil
}

func (o *output) send(record []byte) (err error) {
	if o.stamp.File != 0 {
		o.stamp.Part++
	}
	switch text := o.stamp.Text(); {
	case text == nil:
	case arrowipc.Starts(record):
		if record, err = arrowipc.WithMetadata(record, arrowipc.StampKey, string(text)); err != nil {
			return err
		}
	default:
		record = reading.OnJSON(text, record)
	}
	return o.emit(record)
}

// upload is a row's client and update_id. Rows that are next to each other and have the same
// stay in one record if they can, so that a send that is cut short leaves no upload in part.
type upload struct{ client, id string }

func (u upload) continuedBy(next upload) bool { return u.id != "" && u == next }

// idText is equal for cells that are one id and have one type.
func idText(v *cell.Value) string {
	if v.Kind == cell.Null || v.Bytes != nil {
		return string(v.Bytes[:min(len(v.Bytes), maxNameLength)])
	}
	return string(le.AppendUint64(nil, v.Bits))
}
