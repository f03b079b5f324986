package reading

import "iter"

// Rows is what queries need of a *schemas.Rows beyond its public methods.
type Rows interface {
	// Find gives the record's own spelling of a column, or nothing if it has none. An Arrow
	// map answers to any key, so for its entries only a row's value tells.
	Find(name string) (spelled string, isEntry bool)
	// Names gives the names of the record's columns. For events, whose unread fields are not
	// kept, it also gives names that the decoder remembers from earlier records.
	Names() iter.Seq[string]
	// CopyRow makes another *schemas.Rows hold a single one of the rows.
	CopyRow(i int, into any)
	// Times gives each row's time, in Unix milliseconds.
	Times(into []int64)
}

// RowsOf takes a *schemas.Rows. Package schemas sets it, since it imports this one.
var RowsOf func(rows any) Rows
