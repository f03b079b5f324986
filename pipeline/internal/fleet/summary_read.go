package fleet

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/internal/format/cursor"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

var errGarbled = errors.New("a worker's summary is garbled")

// parser reads what the append functions wrote.
type parser struct{ cursor.Cursor }

func (p *parser) err() error {
	if p.Failed() {
		return errGarbled
	}
	return nil
}

func (p *parser) rejection() *schemas.Rejection {
	reason := p.Bytes()
	if len(reason) == 0 {
		return nil
	}
	return &schemas.Rejection{Reason: schemas.Reason(reason), Detail: string(p.Bytes())}
}

// recordLists holds *[]sources.Record, which would be most of a coordinator's garbage.
var recordLists = sync.Pool{New: func() any { return new([]sources.Record) }}

// parseBatch gives a batch of summaries. Its Size is that of the originals, so
// that the feed's budget bounds what the workers hold.
func parseBatch(data []byte) (*sources.Batch, error) {
	p, list := parser{cursor.New(data)}, recordLists.Get().(*[]sources.Record)
	batch := &sources.Batch{Next: p.Varint(), End: p.Varint(), BrokerTime: p.Varint() == 1, Release: sync.OnceFunc(func() { recordLists.Put(list) })}
	count := p.Count()
	*list = slices.Grow((*list)[:0], count)[:count]
	batch.Records = *list
	var offset, timestamp int64
	for i := range batch.Records {
		offset += p.Varint()
		timestamp += p.Varint()
		record := &batch.Records[i]
		*record = sources.Record{Offset: offset, Timestamp: timestamp}
		record.Value = p.Bytes()
		if len(record.Value) < summaryPrefix {
			return nil, errGarbled
		}
		if p.Varint() == withEnvelope {
			p.envelope(record)
		}
		batch.Size += int(binary.LittleEndian.Uint32(record.Value))
	}
	return batch, p.err()
}

func (p *parser) envelope(record *sources.Record) {
	record.Key = p.Bytes()
	for range p.Count() {
		record.Headers = append(record.Headers, sources.Header{Key: p.Bytes(), Value: p.Bytes()})
	}
	if rejection := p.rejection(); rejection != nil {
		record.Fault = rejection
	}
}

// summaryDecoder reads summaries as schemas.Decoder reads records. Its updates have no
// variables.
type summaryDecoder struct {
	rows []summaryRow
	// unsound is the worker's verdict on the row last read.
	unsound *schemas.Rejection
}

type summaryRow struct {
	flags      byte
	client, id []byte
	round      int64
	time       time.Time
	file, part int64
	rejection  *schemas.Rejection
}

var noColumns = new(schemas.Columns)

// Decode opens a summary.
func (d *summaryDecoder) Decode(_, value []byte) (rows int, err error) {
	p := parser{cursor.New(value[summaryPrefix:])}
	var last *schemas.Rejection
	for d.rows = d.rows[:0]; p.Len() > 0; {
		d.rows = append(d.rows, summaryRow{})
		row := &d.rows[len(d.rows)-1]
		row.flags = p.Byte()
		row.client, row.id, row.round = p.Bytes(), p.Bytes(), p.Varint()
		if row.flags&timed != 0 {
			row.time = time.Unix(p.Varint(), p.Varint()).UTC()
		}
		if row.flags&inFile != 0 {
			row.file, row.part = p.Varint(), p.Varint()
		}
		if row.flags&(unreadable|unsound) != 0 {
			if row.flags&asBefore == 0 {
				last = p.rejection()
			}
			row.rejection = last
		}
	}
	return len(d.rows), p.err()
}

// Row fills in an update's envelope.
func (d *summaryDecoder) Row(i int, u *schemas.Update) error {
	row := &d.rows[i]
	u.ClientID, u.UpdateID, u.Round, u.Time, u.Columns = row.client, row.id, row.round, row.time, noColumns
	u.File, u.Part, d.unsound = row.file, row.part, row.rejection
	if row.flags&unreadable != 0 && row.rejection != nil {
		return row.rejection
	}
	return nil
}

// Times gives the rows' event times.
func (d *summaryDecoder) Times(first int, times []int64) {
	for i, row := range d.rows[first:][:len(times)] {
		times[i] = row.time.UnixMilli()
		if row.flags&unreadable != 0 {
			times[i] = schemas.NoTime
		}
	}
}

// Summaries are read row by row, and need no scratch memory.

func (d *summaryDecoder) Run(first, _ int, u *schemas.Update) (int, error) { return 1, d.Row(first, u) }
func (d *summaryDecoder) HasUpdateIDs() bool                               { return true }
func (d *summaryDecoder) SetTabular(bool)                                  {}
func (d *summaryDecoder) SetTimestamp(int64)                               {}
func (d *summaryDecoder) SetMaxExpansion(int)                              {}
func (d *summaryDecoder) Recycle()                                         {}
func (d *summaryDecoder) Held() int                                        { return 0 }
func (d *summaryDecoder) Decompressed() int                                { return 0 }
