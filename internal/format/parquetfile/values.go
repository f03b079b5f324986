package parquetfile

import (
	"encoding/binary"
	"errors"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/fedstreamer/streamer/internal/system/spool"
)

var errShortPage = errors.New("a page has fewer values than it declares")

// runs reads Parquet's mix of repeated and bit-packed numbers, one at a time.
type runs struct {
	data  []byte
	width int
	// left counts the numbers of this run. They are in packed from bit on, or else all repeated.
	left, bit, repeated int
	packed              []byte
}

func (r *runs) next() (int, error) {
	if r.width == 0 {
		return 0, nil
	}
	for r.left == 0 {
		if err := r.beginRun(); err != nil {
			return 0, err
		}
	}
	r.left--
	if r.packed == nil {
		return r.repeated, nil
	}
	bit := r.bit
	r.bit += r.width
	return int(littleEndian(r.packed[bit/8:(r.bit+7)/8]) >> (bit % 8) & (1<<r.width - 1)), nil
}

func (r *runs) beginRun() error {
	header, n := binary.Uvarint(r.data)
	if n <= 0 || header >= 1<<32 || r.width > 32 {
		return errShortPage
	}
	count, data := int(header>>1), r.data[n:]
	if header&1 != 0 {
		// Some writers leave out the padding of the last run.
		size := min(count*r.width, len(data))
		r.left, r.bit, r.packed, r.data = 8*size/r.width, 0, data[:size], data[size:]
		return nil
	}
	size := (r.width + 7) / 8
	if size > len(data) {
		return errShortPage
	}
	r.left, r.repeated, r.packed, r.data = count, int(littleEndian(data[:size])), nil, data[size:]
	return nil
}

func littleEndian(data []byte) (number uint64) {
	for i, b := range data {
		number |= uint64(b) << (8 * i)
	}
	return number
}

// values gives a page's values as bytes, and a bool as one.
type values struct {
	kind parquet.Kind
	data []byte
	// width is that of each value. Byte arrays lie between offsets, or else follow their lengths.
	width   int
	offsets []uint32
	// skip is the bytes that precede a value between offsets.
	skip  int
	taken int
	// gathered, if set, takes each value of a page that stores all first bytes, then all second ones, and so on.
	gathered []byte
	// decoded counts the bytes that are held beside the page.
	decoded int

	// If dictionary is set, the values are those at indexes.
	dictionary *values
	indexes    runs
}

var (
	bools  = &values{data: []byte{0, 1}, width: 1, kind: parquet.FixedLenByteArray}
	widths = map[parquet.Kind]int{parquet.Int32: 4, parquet.Float: 4, parquet.Int64: 8, parquet.Double: 8, parquet.Int96: 12}
)

func plainValues(t parquet.Type, data []byte) values {
	v := values{kind: t.Kind(), data: data, width: widths[t.Kind()]}
	if v.kind == parquet.FixedLenByteArray {
		v.width = t.Length()
	}
	return v
}

// newValues takes a page of at most count values.
func (c *chunk) newValues(encoding format.Encoding, data []byte, count int) (_ values, err error) {
	t, dictionary := c.column.Type(), c.dictionary
	v := plainValues(t, data)
	var room []byte
	switch {
	case encoding == format.Plain || len(data) == 0:
		return v, nil
	case encoding == format.ByteStreamSplit && v.width > 0 && len(data)%v.width == 0:
		v.gathered = make([]byte, v.width)
		return v, nil
	case encoding == format.RLE && t.Kind() == parquet.Boolean:
		return values{dictionary: bools, indexes: runs{data: data[4:], width: 1}}, nil
	case encoding == format.PlainDictionary || encoding == format.RLEDictionary: //nolint:staticcheck // writers still use the old name
		if dictionary == nil {
			return values{}, errors.New("its dictionary is missing")
		}
		return values{dictionary: dictionary, indexes: runs{data: data[1:], width: int(data[0])}}, nil
	case deltaCount(encoding, data) > uint64(count):
		return values{}, errors.New("a page has more values than it declares")
	case encoding == format.DeltaLengthByteArray:
		// The library reads all lengths, and then moves the bytes in one piece.
		room = data
	case encoding == format.DeltaBinaryPacked:
		if room, err = c.allocate(&c.page, int(deltaCount(encoding, data))*v.width); err != nil {
			return values{}, err
		}
	}
	decoded, err := t.Decode(t.NewValues(room[:0], nil), data, parquet.LookupEncoding(encoding))
	v.data, v.offsets = decoded.Data()
	v.decoded = 4*cap(v.offsets) + max(cap(v.data)-cap(room), 0)
	return v, err
}

// deltaCount is the number of values that a delta encoding would make room for.
func deltaCount(encoding format.Encoding, data []byte) (count uint64) {
	if encoding != format.DeltaBinaryPacked && encoding != format.DeltaLengthByteArray && encoding != format.DeltaByteArray {
		return 0
	}
	// It follows the sizes of blocks and their parts.
	for range 3 {
		var n int
		count, n = binary.Uvarint(data)
		data = data[max(n, 0):]
	}
	return count
}

func newDictionary(t parquet.Type, data []byte, count int) (*values, error) {
	v := plainValues(t, data)
	if v.kind != parquet.ByteArray {
		return &v, nil
	}
	offsets := []uint32{0}
	for range count {
		if _, err := v.next(); err != nil {
			return nil, err
		}
		offsets = append(offsets, uint32(len(data)-len(v.data)))
		if len(offsets)%spool.TrimTouches == 0 {
			spool.Trim()
		}
	}
	return &values{kind: v.kind, data: data, offsets: offsets, skip: 4, decoded: 4 * len(offsets)}, nil
}

func (v *values) next() ([]byte, error) {
	switch {
	case v.dictionary != nil:
		index, err := v.indexes.next()
		if err != nil {
			return nil, err
		}
		return v.dictionary.at(index)
	case v.kind == parquet.ByteArray && v.offsets == nil:
		if len(v.data) < 4 || int(le.Uint32(v.data)) > len(v.data)-4 {
			return nil, errShortPage
		}
		end := 4 + int(le.Uint32(v.data))
		value := v.data[4:end]
		v.data = v.data[end:]
		return value, nil
	default:
		v.taken++
		return v.at(v.taken - 1)
	}
}

func (v *values) at(i int) ([]byte, error) {
	switch {
	case v.kind == parquet.Boolean && i/8 < len(v.data):
		return bools.at(int(v.data[i/8] >> (i % 8) & 1))
	case v.kind == parquet.ByteArray && i+1 < len(v.offsets):
		return v.data[int(v.offsets[i])+v.skip : v.offsets[i+1]], nil
	case v.gathered != nil && (i+1)*v.width <= len(v.data):
		count := len(v.data) / v.width
		for n := range v.gathered {
			v.gathered[n] = v.data[n*count+i]
		}
		return v.gathered, nil
	case v.width > 0 && (i+1)*v.width <= len(v.data):
		return v.data[i*v.width : (i+1)*v.width], nil
	default:
		return nil, errShortPage
	}
}
