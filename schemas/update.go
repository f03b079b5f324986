package schemas

import "time"

// Update is one client's update: one row of a record. It is a view into the
// record and its Decoder, so copy whatever must outlive them.
type Update struct {
	// ClientID is never empty in a sound update. An integer is in decimal.
	ClientID []byte
	// UpdateID is empty if the client sent none.
	UpdateID []byte
	// File is the same in the records that were cut from one file, and otherwise 0. Part tells
	// those records apart. Only a tabular Decoder sets them.
	File, Part int64
	// Round is 0 if the update is for whichever round is open.
	Round  int64
	Weight float64
	// Time is zero if the client sent none.
	Time time.Time
	// Kind is "values", "deltas" or "gradients" if the client stated which it sent.
	Kind string
	// Columns names Variables and Metrics.
	Columns   *Columns
	Variables []Variable
	// Metrics holds NaN for a null.
	Metrics []float64
	// Rows is set only by a tabular Decoder.
	Rows *Rows
}

// Columns names the parts of an update. It never changes, and a Decoder gives
// updates of one Arrow schema the same *Columns, so it can key a cache.
type Columns struct {
	// Variables and Metrics are sorted, without "model/" or "metrics/".
	Variables []string
	Metrics   []string
	// Ignored lists the text columns and pandas' index.
	Ignored []string
}

// Variable is a variable as a client sent it.
type Variable struct {
	Tensor
	// Flat marks a plain list with no stated shape, which fits any shape of
	// its length.
	Flat bool
	// Null marks a variable that this row leaves out. Tensor is then zero. A pipeline's
	// updates do not list such a variable.
	Null bool
}
