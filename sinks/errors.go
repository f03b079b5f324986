package sinks

import (
	"errors"

	"github.com/fedstreamer/streamer/internal/format/csvtable"
)

// A Release error that wraps one of these is permanent: the same call would
// fail again.
var (
	// ErrKeyType is a key of a type that the sink cannot use.
	ErrKeyType = errors.New("unusable key")
	// ErrUnsupportedValue is a value that the sink's format cannot hold.
	ErrUnsupportedValue = errors.New("unsupported value")
	// ErrNotFilterable is a filter that keeps only some fields of a schemas.Struct.
	ErrNotFilterable = errors.New("a struct must be kept or removed whole")
	// ErrClosed is a call after the sink's Close.
	ErrClosed = errors.New("the sink is closed")
)

var (
	// ErrLocked is a file or folder that another sink is writing.
	ErrLocked = errors.New("in use by another sink")
	// ErrKeyFieldNotFound is an existing CSV file without the key column.
	ErrKeyFieldNotFound = csvtable.ErrNoKeyColumn
	// ErrReleasedValueNotFound is a key that a sink does not hold.
	ErrReleasedValueNotFound = errors.New("no value was released with that key")
)
