package cell

// Format is a way of writing rows as a record's value. Goroutines share it.
type Format interface {
	NewDecoder() Decoder
}

// Decoder reads one record at a time, on one goroutine. It does no I/O, and is safe
// on any bytes.
type Decoder interface {
	// Claims reports whether a value is the decoder's to read.
	Claims(value []byte) bool
	// Decode adds a value's rows. An error rejects the record: as too_large if it is
	// ErrTooLarge, with its own reason if it is a *schemas.Rejection, and otherwise as malformed.
	Decode(value []byte, rows *Rows) error
}

// Seeker is a Decoder that can read single rows. Its Decode tells Rows.Locate of each
// row, or of none.
type Seeker interface {
	// Reopen takes a value that Decode has read with no error. Its result adds the row at an offset.
	Reopen(value []byte) func(offset int, rows *Rows)
}
