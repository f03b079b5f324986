// Package arrowipc reads Arrow IPC streams and files from untrusted bytes. It
// copies nothing that it need not, and its time and memory follow the size of
// its input whatever lengths the input declares.
//
// Arrow Go's own reader trusts those lengths, so that eleven bytes of text can
// make it allocate gigabytes.
package arrowipc

import (
	"fmt"
	"math"
	"math/bits"
	"strconv"
)

// Limits on any input.
const (
	// maxFields counts every column, struct member and list item of a schema.
	maxFields = 1 << 18
	// MaxDepth bounds the nesting of fields and the rank of a stated shape.
	MaxDepth = 64
	// maxSchemaSize is in bytes.
	maxSchemaSize = 64 << 20
	// maxBatches counts record and dictionary batches.
	maxBatches = 1 << 16
	// maxRows counts the rows of all batches.
	maxRows = 1 << 22
	// maxPartRows takes its place for a part of a file.
	maxPartRows = math.MaxInt32
	// maxDecompressed is in bytes.
	maxDecompressed = 16 << 30

	// maxLength keeps sums and small multiples of lengths from overflowing.
	maxLength = 1 << 48
	// cellCost is what one field of one row counts against the Budget, so
	// that columns which take no bytes still bound the work of reading them.
	cellCost = 8
)

// Budget is how many bytes an input of that size may expand to. The ratio falls
// for a large one, so that a modest upload cannot claim all of a machine's memory.
func Budget(size int) int { return 64<<20 + min(64*size, 1<<30+8*size) }

// rowLimit keeps a few bytes from standing for millions of rows.
func rowLimit(size int) int { return min(maxRows, 4096+4*size) }

// Cause classifies an Error, by the reason that an update is rejected for.
type Cause string

// The causes.
const (
	// Malformed input is not sound Arrow IPC.
	Malformed Cause = "malformed"
	// TooLarge input is past a limit.
	TooLarge Cause = "too_large"
	// Unsuitable input is sound, but has a type or value that cannot serve.
	Unsuitable Cause = "schema"
)

// Error is the type of every error of this package.
type Error struct {
	Cause  Cause
	Detail string
}

func (e *Error) Error() string { return e.Detail }

func malformed(format string, args ...any) error {
	return &Error{Malformed, fmt.Sprintf(format, args...)}
}

func tooLarge(format string, args ...any) error {
	return &Error{TooLarge, fmt.Sprintf(format, args...)}
}

func unsuitable(format string, args ...any) error {
	return &Error{Unsuitable, fmt.Sprintf(format, args...)}
}

// Quote makes a name from the input safe and short enough for a message.
func Quote(name string) string {
	const longest = 100
	if len(name) > longest {
		return strconv.Quote(name[:longest]) + "..."
	}
	return strconv.Quote(name)
}

// times multiplies lengths. An overflow gives more than any real length.
func times(a, b int) int {
	const huge = math.MaxInt >> 8
	high, low := bits.Mul64(uint64(a), uint64(b))
	if high != 0 || low > huge {
		return huge
	}
	return int(low)
}
