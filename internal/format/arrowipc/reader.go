package arrowipc

import (
	"bytes"
	"cmp"
	"sort"
)

// Reader opens one input after another, reusing its memory. What it gives is
// valid until the next Open. The zero Reader is ready for use.
type Reader struct {
	// Scratch holds decompressed buffers. The Reader never resets it.
	Scratch Arena
	// MaxExpansion, unless 0, lowers the bytes that an input may decompress to.
	MaxExpansion int
	// FromFile is for the parts of a user's own file, which need not be in proportion
	// to their rows. Large buffers are then decompressed into temporary files, which
	// last until the next Open or Close.
	FromFile bool
	// IgnoreFooter reads every file as the stream between its marks. Rounds that were
	// committed when that was so must still reject the files that hold none.
	IgnoreFooter bool

	schema  *Schema
	rows    int
	batches []batch
	// loaded counts record and dictionary batches, and compressed tells of the last.
	loaded     int
	compressed bool

	repeat       repeat
	schemas      schemaCache
	decompressor decompressor
	arrays       slab[Array]
	buffers      slab[[]byte]
	segments     slab[segment]
	dictionaries [][]segment
}

type batch struct {
	firstRow int
	columns  []Array
}

// Open reads a stream or file. Unless it is compressed, the cost follows the
// number of batches and fields, not of rows.
func (r *Reader) Open(data []byte) error {
	if r.repeat.reopen(data) {
		return nil
	}
	r.reset(len(data))
	err := r.open(data)
	if err != nil {
		r.Close()
	}
	return err
}

// Close lets go of the open input. The Reader can still open another.
func (r *Reader) Close() { r.reset(0) }

// Schema describes the open input. Inputs with the same schema mostly share it.
func (r *Reader) Schema() *Schema { return r.schema }

// Rows counts the rows of all batches.
func (r *Reader) Rows() int { return r.rows }

// Decompressed is the number of bytes that the open input took from Scratch.
func (r *Reader) Decompressed() int { return r.decompressor.total }

// Row gives the columns of the batch that holds a row, and its index in them.
func (r *Reader) Row(row int) (columns []Array, index int) {
	n := 1
	if len(r.batches) > 1 {
		n = sort.Search(len(r.batches), func(n int) bool { return r.batches[n].firstRow > row })
	}
	return r.batches[n-1].columns, row - r.batches[n-1].firstRow
}

// BatchEnd gives the first row after the batch that holds a row.
func (r *Reader) BatchEnd(row int) int {
	if n := sort.Search(len(r.batches), func(n int) bool { return r.batches[n].firstRow > row }); n < len(r.batches) {
		return r.batches[n].firstRow
	}
	return r.rows
}

// reset also drops every reference to the last input, which may be huge.
func (r *Reader) reset(size int) {
	clear(r.batches)
	clear(r.dictionaries)
	r.schema, r.rows, r.batches, r.dictionaries = nil, 0, r.batches[:0], r.dictionaries[:0]
	r.loaded = 0
	r.repeat.forget()
	r.arrays.reset()
	r.buffers.reset()
	r.segments.reset()
	limit := min(Budget(size), cmp.Or(r.MaxExpansion, maxDecompressed), maxDecompressed)
	if r.FromFile {
		limit = maxDecompressed
	}
	r.decompressor.reset(limit, r.FromFile)
}

func (r *Reader) open(data []byte) error {
	var input messages
	err := input.open(data, r.IgnoreFooter)
	if err != nil {
		return err
	}
	var m message
	if err = input.next(&m); err != nil {
		return explainStart(data, err)
	}
	if err = r.start(&m, data); err != nil {
		return err
	}
	var body []byte
	for {
		if err = input.next(&m); err != nil {
			return err
		}
		switch {
		case m.kind == endOfStream:
			// Whether a file is read by its footer can depend on the bytes of its body.
			if r.loaded == 1 && !r.compressed && input.file == nil {
				r.repeat.remember(data, body)
			}
			return r.finish(input.rest, len(data))
		case r.loaded == maxBatches:
			return tooLarge("it has more than %d batches", maxBatches)
		case m.kind == batchMessage:
			err = r.addBatch(&m)
		case m.kind == dictionaryMessage:
			err = r.addDictionary(&m)
		default:
			err = malformed("a second schema or a tensor stands among the batches; send one Arrow stream at a time")
		}
		if err != nil {
			return err
		}
		body = m.body
	}
}

func (r *Reader) start(m *message, data []byte) (err error) {
	switch m.kind {
	case schemaMessage:
		if r.schema, err = r.schemas.get(m); err != nil {
			return err
		}
		for range len(r.schema.dictionaries) {
			r.dictionaries = append(r.dictionaries, nil)
		}
		return nil
	case endOfStream:
		if len(data) == 0 {
			return malformed("it is empty")
		}
		return explainStart(data, malformed("the Arrow stream ends before its schema"))
	case tensorMessage, sparseTensorMessage:
		return malformed("it is a bare Arrow tensor, as write_tensor gives; write a table with pyarrow.ipc.new_stream")
	default:
		return malformed("it is an Arrow batch with no schema, as RecordBatch.serialize() gives; write it with pyarrow.ipc.new_stream")
	}
}

func (r *Reader) finish(rest []byte, size int) error {
	if len(rest) > 0 && len(bytes.TrimLeft(rest, "\x00")) > 0 {
		return malformed("%d bytes follow the end of the Arrow stream; send one stream at a time", len(rest))
	}
	if r.FromFile {
		return nil
	}
	if r.rows > rowLimit(size) {
		return tooLarge("it has %d rows; the limit for its size is %d", r.rows, rowLimit(size))
	}
	if r.rows*r.schema.fieldCount*cellCost > Budget(size) {
		return tooLarge("%d rows of %d fields are too many for its %d bytes", r.rows, r.schema.fieldCount, size)
	}
	return nil
}

func (r *Reader) addBatch(m *message) error {
	arrays, rows, err := r.load(m, m.header, r.schema.plan)
	if err != nil {
		return err
	}
	columns := arrays[:len(r.schema.Fields)]
	for i := range columns {
		if columns[i].length != rows {
			return malformed("column %s has %d values in a batch of %d rows", Quote(columns[i].Field.Name), columns[i].length, rows)
		}
	}
	if rows > 0 {
		r.batches = append(r.batches, batch{r.rows, columns})
	}
	r.rows += rows
	limit := maxRows
	if r.FromFile {
		limit = maxPartRows
	}
	if r.rows > limit {
		return tooLarge("it has more than %d rows", limit)
	}
	return nil
}

func (r *Reader) addDictionary(m *message) error {
	entry, isDelta := r.schema.dictionaries[m.int64(m.header, 0)], m.uint8(m.header, 2) != 0
	if entry == nil {
		return malformed("a dictionary belongs to no column")
	}
	arrays, _, err := r.load(m, m.table(m.header, 1), entry.plan)
	if err != nil {
		return err
	}
	// Earlier batches keep the segments that they saw.
	segments, first := r.dictionaries[entry.index], 0
	if isDelta && len(segments) > 0 {
		last := segments[len(segments)-1]
		first = last.first + last.values.length
	} else {
		segments = r.segments.take(1)[:0]
	}
	if first > maxLength {
		return tooLarge("a dictionary has more than %d values", maxLength)
	}
	r.dictionaries[entry.index] = append(segments, segment{first, &arrays[0]})
	return nil
}

// slab hands out zeroed runs of T that never move.
type slab[T any] struct{ block []T }

const maxKeptSlab = 1 << 15

func (s *slab[T]) take(count int) []T {
	if count > cap(s.block)-len(s.block) {
		s.block = make([]T, 0, max(count, min(2*cap(s.block), maxKeptSlab)))
	}
	end := len(s.block) + count
	s.block = s.block[:end]
	return s.block[end-count : end : end]
}

func (s *slab[T]) reset() {
	clear(s.block)
	s.block = s.block[:0]
}
