package fleet

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

var errGarbled = errors.New("a worker's summary is garbled")

// parser reads what the append functions wrote. Past a fault it gives zeros.
type parser struct {
	data    []byte
	at      int
	garbled bool
}

func (p *parser) more() bool { return p.at < len(p.data) }

func (p *parser) fail() { p.at, p.garbled = len(p.data), true }

func (p *parser) err() error {
	if p.garbled {
		return errGarbled
	}
	return nil
}

func (p *parser) int() int64 {
	if p.more() && p.data[p.at] < 0x80 {
		// Nearly every number is this short.
		zigzag := int64(p.data[p.at])
		p.at++
		return zigzag>>1 ^ -(zigzag & 1)
	}
	n, size := binary.Varint(p.data[p.at:])
	if size <= 0 {
		p.fail()
		return 0
	}
	p.at += size
	return n
}

// count reads a number of things that each take at least a byte.
func (p *parser) count() int {
	n := p.int()
	if n < 0 || n > int64(len(p.data)-p.at) {
		p.fail()
		return 0
	}
	return int(n)
}

func (p *parser) bytes() []byte {
	n := p.count()
	p.at += n
	return p.data[p.at-n : p.at : p.at]
}

func (p *parser) rejection() *schemas.Rejection {
	reason := p.bytes()
	if len(reason) == 0 {
		return nil
	}
	return &schemas.Rejection{Reason: schemas.Reason(reason), Detail: string(p.bytes())}
}

// recordLists holds *[]sources.Record, which would be most of a coordinator's garbage.
var recordLists = sync.Pool{New: func() any { return new([]sources.Record) }}

// parseBatch gives a batch of summaries. Its Size is that of the originals, so
// that the feed's budget bounds what the workers hold.
func parseBatch(data []byte) (*sources.Batch, error) {
	p, list := parser{data: data}, recordLists.Get().(*[]sources.Record)
	batch := &sources.Batch{Next: p.int(), End: p.int(), Release: sync.OnceFunc(func() { recordLists.Put(list) })}
	count := p.count()
	*list = slices.Grow((*list)[:0], count)[:count]
	batch.Records = *list
	var offset, timestamp int64
	for i := range batch.Records {
		offset += p.int()
		timestamp += p.int()
		record := &batch.Records[i]
		*record = sources.Record{Offset: offset, Timestamp: timestamp}
		if record.Value = p.bytes(); len(record.Value) < summaryPrefix {
			return nil, errGarbled
		}
		if p.int() == withEnvelope {
			p.envelope(record)
		}
		batch.Size += int(binary.LittleEndian.Uint32(record.Value))
	}
	return batch, p.err()
}

func (p *parser) envelope(record *sources.Record) {
	record.Key = p.bytes()
	for range p.count() {
		record.Headers = append(record.Headers, sources.Header{Key: p.bytes(), Value: p.bytes()})
	}
	if rejection := p.rejection(); rejection != nil {
		record.Fault = rejection
	}
}

// Decoder reads summaries as schemas.Decoder reads records. Its updates have no
// variables.
type Decoder struct {
	rows []summaryRow
	// unsound is the worker's verdict on the row last read.
	unsound *schemas.Rejection
}

type summaryRow struct {
	flags      byte
	client, id []byte
	round      int64
	time       time.Time
	rejection  *schemas.Rejection
}

var noColumns = new(schemas.Columns)

// Decode opens a summary.
func (d *Decoder) Decode(_, value []byte) (rows int, err error) {
	p := parser{data: value[summaryPrefix:]}
	var last *schemas.Rejection
	for d.rows = d.rows[:0]; p.more(); {
		d.rows = append(d.rows, summaryRow{})
		row := &d.rows[len(d.rows)-1]
		row.flags = p.data[p.at]
		p.at++
		row.client, row.id, row.round = p.bytes(), p.bytes(), p.int()
		if row.flags&timed != 0 {
			row.time = time.Unix(p.int(), p.int()).UTC()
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
func (d *Decoder) Row(i int, u *schemas.Update) error {
	row := &d.rows[i]
	u.ClientID, u.UpdateID, u.Round, u.Time, u.Columns = row.client, row.id, row.round, row.time, noColumns
	if d.unsound = row.rejection; row.flags&unreadable != 0 && row.rejection != nil {
		return row.rejection
	}
	return nil
}

// Recycle does nothing, since a Decoder has no scratch memory.
func (d *Decoder) Recycle() {}

// Held is always 0.
func (d *Decoder) Held() int { return 0 }
