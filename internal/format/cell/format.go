package cell

import "context"

// Format is a way of writing rows as a record's value. Goroutines share it.
type Format interface {
	NewDecoder() Decoder
}

// Decoder reads one record at a time, on one goroutine. It does no I/O, and is safe
// on any bytes.
type Decoder interface {
	// Claims reports whether a value is the decoder's to read.
	Claims(value []byte) bool
	// Decode adds a value's rows. A *Pending asks to be called again. Any other
	// error rejects the record: as too_large if it is ErrTooLarge, with its own
	// reason if it is a *schemas.Rejection, and otherwise as malformed.
	Decode(value []byte, rows *Rows) error
}

// Pending is a Decoder's error when it needs something first, such as a schema.
type Pending struct {
	// What completes "cannot ...", as in "fetch schema 7".
	What string
	// Fetch gets it. After nil, Decode must give rows, a rejection or another
	// Pending. An error never rejects the record: the caller tries again while the
	// error says that a service is unavailable, and stops at any other.
	Fetch func(ctx context.Context) error
}

func (p *Pending) Error() string { return "must first " + p.What }
