package schemas

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/avro"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/jsonrows"
	"github.com/fedstreamer/streamer/internal/format/reading"
)

// builtIn lists the formats, beside Arrow and JSON, that need no setting.
var builtIn = []cell.Format{avro.Containers{}}

// maxHeaderColumns bounds the columns of all the headers that are remembered.
const maxHeaderColumns = 1 << 15

// events reads records whose rows each name their own fields.
type events struct {
	settings *reading.Settings
	decoders []cell.Decoder
	// rows is plain, or stamped if the record may ask for other columns than the settings do.
	rows           *cell.Rows
	plain, stamped cell.Rows
	stampText      string
	stamp          reading.Stamp
	index          eventIndex

	// headers are found by the fields of a row, of which last had those in key.
	headers      map[string]*header
	columns      int
	last         *header
	key, nextKey []byte
}

func newEvents(settings *reading.Settings) *events {
	e := &events{settings: settings, plain: cell.Rows{Wants: settings.Wants()}}
	e.rows = &e.plain
	for _, format := range slices.Concat(settings.Formats, builtIn) {
		e.decoders = append(e.decoders, format.NewDecoder())
	}
	e.decoders = append(e.decoders, jsonrows.Decoder{})
	return e
}

// open reports false for a value that no format claims. Its error is a *Rejection.
func (e *events) open(value []byte) (claimed bool, _ error) {
	decoder, stamp, rows := e.claim(value)
	if decoder == nil {
		return false, nil
	}
	e.useStamp(stamp)
	if e.index.reopen(decoder, value, rows) {
		return true, nil
	}
	return true, e.decode(decoder, rows)
}

// claim finds a value's decoder, and what that is to read.
func (e *events) claim(value []byte) (_ cell.Decoder, stamp, rows []byte) {
	// A format that the settings name may start with any bytes. It takes no stamp, which
	// would hide its frame from the gateway and from the catalog of schemas.
	named := len(e.settings.Formats)
	for _, decoder := range e.decoders[:named] {
		if decoder.Claims(value) {
			return decoder, nil, value
		}
	}
	if arrowipc.Starts(value) {
		return nil, nil, nil
	}
	stamp, rows = reading.CutStamp(value)
	for _, decoder := range e.decoders[named:] {
		if decoder.Claims(rows) {
			return decoder, stamp, rows
		}
	}
	return nil, nil, nil
}

// count gives the number of rows.
func (e *events) count() int {
	if e.index.readRow != nil {
		return len(e.index.current.offsets)
	}
	return e.rows.Len()
}

// row gives a row's cells.
func (e *events) row(number int) []cell.Cell {
	if e.index.readRow != nil {
		number = e.index.load(number, e.rows)
	}
	return e.rows.Row(number)
}

func (e *events) useStamp(text []byte) {
	if string(text) == e.stampText {
		return
	}
	e.stampText, e.stamp, e.rows = string(text), reading.ParseStamp(text), &e.plain
	if e.stamp.Columns != nil {
		e.rows = &e.stamped
	}
	e.headers, e.last = nil, nil
}

func (e *events) decode(decoder cell.Decoder, value []byte) error {
	err := decoder.Decode(value, e.rows)
	if e.rows.Err() != nil {
		err = e.rows.Err()
	}
	if err == nil {
		if e.rows.Len() == 0 {
			return Reject(ReasonMalformed, "the record has no rows")
		}
		return nil
	}
	if rejection, rejected := errors.AsType[*Rejection](err); rejected {
		return rejection
	}
	return Reject(reasonFor(err), "%v", err)
}

// headerOf gives the same header for rows with the same fields, for as long as it remembers that.
func (e *events) headerOf(row int) *header {
	cells, key := e.row(row), e.nextKey[:0]
	for i := range cells {
		number := 2 * uint64(cells[i].Field.Number)
		if cells[i].Kind == cell.List {
			number++
		}
		key = binary.AppendUvarint(key, number)
	}
	e.nextKey = key
	if e.last != nil && string(key) == string(e.key) {
		return e.last
	}
	e.key, e.nextKey, e.last = key, e.key, e.headers[string(key)]
	if e.last == nil {
		if e.headers == nil || e.columns > maxHeaderColumns {
			e.headers, e.columns = map[string]*header{}, 0
		}
		e.last = newEventHeader(cells, e.stamp, e.settings)
		e.headers[string(key)] = e.last
		e.columns += 8 + len(cells)
	}
	return e.last
}

func (e *events) sameFields(row, other int) bool {
	return slices.EqualFunc(e.row(row), e.row(other), func(a, b cell.Cell) bool {
		return a.Field == b.Field && (a.Kind == cell.List) == (b.Kind == cell.List)
	})
}
