package avro

import (
	"encoding/binary"
	"errors"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// A null or a record takes no bytes of its own, so a short datum can claim any number
// of them. It may hold freeValues, and valuesPerByte for each of its bytes.
const (
	freeValues    = 1024
	valuesPerByte = 16
)

// maxDepth bounds the nesting of records, arrays and maps, read or not.
const maxDepth = 64

var (
	errShort       = errors.New("the Avro data ends before its schema does")
	errLongNumber  = errors.New("the Avro data holds a number of more than 64 bits")
	errBadSize     = errors.New("the Avro data holds a negative length")
	errBadBranch   = errors.New("the Avro data names a branch that its union lacks")
	errManyValues  = cell.TooLarge("the Avro data holds more than %d values and %d for each byte", freeValues, valuesPerByte)
	errDeepNesting = cell.TooLarge("the Avro data is nested more than %d deep", maxDepth)
)

// input reads the encoding's primitives. After its first failure it gives zeros.
type input struct {
	data []byte
	// size is that of the data at first, and values counts those that have been met.
	size, values int
	depth        int
	err          error
}

func newInput(data []byte) input { return input{data: data, size: len(data)} }

func (in *input) consumed() int { return in.size - len(in.data) }

func (in *input) fail(err error) {
	if in.err == nil {
		in.data, in.err = nil, err
	}
}

func (in *input) varint() int64 {
	n, size := binary.Varint(in.data)
	switch {
	case size > 0:
		in.data = in.data[size:]
	case size == 0:
		in.fail(errShort)
	default:
		in.fail(errLongNumber)
	}
	return n
}

func (in *input) take(size int64) []byte {
	switch {
	case size < 0:
		in.fail(errBadSize)
	case size > int64(len(in.data)):
		in.fail(errShort)
	default:
		taken := in.data[:size:size]
		in.data = in.data[size:]
		return taken
	}
	return nil
}

func (in *input) bytes() []byte { return in.take(in.varint()) }

var zeros [8]byte

// takeNumber is take for up to eight bytes, which are zeros after a failure.
func (in *input) takeNumber(size int64) []byte {
	if data := in.take(size); data != nil {
		return data
	}
	return zeros[:size]
}

// blockCount starts a block of an array or a map. Zero is the end.
func (in *input) blockCount() int64 {
	count := in.varint()
	if count >= 0 {
		return count
	}
	// The block's size in bytes follows.
	in.varint()
	if -count < 0 {
		in.fail(errBadSize)
	}
	return -count
}

// each visits the items of an array or a map.
func (in *input) each(visit func()) {
	in.enter()
	for count := in.blockCount(); count > 0; count = in.blockCount() {
		for ; count > 0 && in.err == nil; count-- {
			visit()
		}
	}
	in.depth--
}

func (in *input) enter() {
	in.depth++
	if in.depth > maxDepth {
		in.fail(errDeepNesting)
	}
}

var failed = &node{encoding: asNull}

// begin counts a value, and gives its type, which for a union is the branch taken.
func (in *input) begin(n *node) *node {
	in.values++
	if in.values > freeValues+valuesPerByte*in.consumed() {
		in.fail(errManyValues)
	}
	if n.encoding == asUnion {
		branch := in.varint()
		if branch < 0 || branch >= int64(len(n.parts)) {
			in.fail(errBadBranch)
		} else {
			n = n.parts[branch]
		}
	}
	if in.err != nil {
		return failed
	}
	return n
}

// skip passes over a value that has been begun.
func (in *input) skip(n *node) {
	switch n.encoding {
	case asBoolean:
		in.take(1)
	case asVarint, asEnum:
		in.varint()
	case asFloat:
		in.take(4)
	case asDouble:
		in.take(8)
	case asBytes:
		in.bytes()
	case asFixed:
		in.take(int64(n.size))
	case asArray:
		in.each(func() { in.skip(in.begin(n.parts[0])) })
	case asMap:
		in.each(func() {
			in.bytes()
			in.skip(in.begin(n.parts[0]))
		})
	case asRecord:
		in.enter()
		for i := 0; i < len(n.parts) && in.err == nil; i++ {
			in.skip(in.begin(n.parts[i]))
		}
		in.depth--
	}
}
