// Package cut decides which rows make each round. It does no I/O and reads no
// clock: rows and ticks go in, and verdicts and closed rounds come out as values.
package cut

import (
	"iter"
	"time"
	"unique"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Cutter cuts the log into rounds. Its caller repeats these steps:
//
//  1. Tick, then Ready.
//  2. If a round is Closed: Close it, commit it to the Book, and Open the next.
//  3. If a Waiter, a Recall or a Span is ready: read it again, offer its rows, and Advance.
//  4. Otherwise offer the rows of the oldest unread record.
//
// To offer a row is to ask the Judge about it.
type Cutter interface {
	Judge
	// Open starts the round after the Book's. Only clients that pass the checks take part.
	Open(Checks)
	// Counts reports whether a client has taken its one place in the open round.
	Counts(client []byte) bool
	Tick(*Tick)
	Ready() Ready
	// Upcoming yields the Waiter that is ready and those likely to follow, to fetch them together.
	Upcoming() iter.Seq[ledger.Waiter]
	Advance()
	// Close ends the round that is Closed. The cursors say how far the log has been read.
	Close(cursors []ledger.Cursor) Round
	// Progress gives an entry of what has been read while the round stays open, which
	// must then be added to the Book. It gives nil while rows are ready to be read again.
	Progress(cursors []ledger.Cursor) *ledger.Entry
	Status() Status
}

// Judge decides what becomes of rows. It is called for each, so it is given pointers,
// which it must not keep.
type Judge interface {
	// Judge gives a verdict on a row, and perhaps on some after it that lie before
	// row end. A row that is to be folded counts only after Count, so one that the
	// fold refuses does not use up its client's turn.
	Judge(at *ledger.Position, end int, rows Rows) Verdict
	// Count says that the rows of the last verdict have been folded.
	Count(at *ledger.Position, verdict *Verdict)
}

// Rows is a decoded record.
type Rows interface {
	// Row is valid until the next call. With an error, the update still has
	// whatever of its client and round could be read.
	Row(i int) (*schemas.Update, error)
	// Times gives the event times of at least one row from first on, and none from end on.
	Times(first, end int) []int64
	// MaxRun is the most rows from first on that one verdict may have folded.
	MaxRun(first int) int
	// Run is how many rows from first on, up to a limit, can be folded together.
	Run(first, limit int) int
	HasUpdateIDs() bool
	// Arrival is of a record that is offered for the first time.
	Arrival() Arrival
}

// Arrival is a record's timestamp, in Unix milliseconds.
type Arrival struct {
	Time int64
	// ByBroker says that it is when the record reached the log, and not what its
	// producer's clock said.
	ByBroker bool
}

// Verdict is what to do with consecutive rows: fold them, reject them, or, with
// neither, pass over them.
type Verdict struct {
	// Rows is 0 if the row must be offered again later, as when the round has closed.
	Rows int
	// Update is the first row, unless the rows are passed over or are several.
	Update *schemas.Update
	Fold   bool
	// Discount scales the change of a stale update.
	Discount float64
	// Rejection, if it is of several rows, means that each must be judged alone.
	Rejection error
	// Repeated says that the row has been judged before, so a rejection has been reported already.
	Repeated bool
}

func fold(update *schemas.Update, discount float64) Verdict {
	return Verdict{Rows: 1, Update: update, Fold: true, Discount: discount}
}

func reject(update *schemas.Update, why error) Verdict {
	return Verdict{Rows: 1, Update: update, Rejection: why}
}

// Tick tells a cutter the time, and how far the log has been read.
type Tick struct {
	// Now is the time that deadlines run on. Wall is what devices' times are held
	// against. They differ only in a replay.
	Now, Wall time.Time
	// InOrder says that every record from before Now has been offered.
	InOrder bool
	// Committing says that the round before has not reached every sink yet.
	Committing bool
	Progress   Progress
}

// Progress is how far the log has been read.
type Progress interface {
	// Finite reports whether the input has an end, and AtEnd whether all of it has been offered.
	Finite() bool
	AtEnd() bool
	// Idle reports whether no record is ready to be offered.
	Idle() bool
	Partitions() int
	// CaughtUp names the ith partition, and reports whether all that it held when
	// a mark was set has been offered. The end of a finite input is every mark.
	CaughtUp(i int, mark Mark) (unique.Handle[sources.Partition], bool)
}

// Mark numbers a request for the partitions' end offsets. 0 is none.
type Mark = int64

// Ready is what a cutter needs of its caller. At most one of Closed, Waiter, Recall, Span and
// Finished is set.
type Ready struct {
	// Settled says that a model with no initial value has its variables. It comes first.
	Settled bool
	// Closed is why the open round has closed.
	Closed ledger.Cause
	// Waiter is an update whose round has come.
	Waiter *ledger.Waiter
	// Recall is an earlier pane that the closing window needs.
	Recall *Recall
	// Span holds rows of a window that has closed.
	Span *Span
	// Finished says that the input has ended, and will close no more rounds.
	Finished bool
	// Mark, when it changes, asks for the end offsets as of now. What had arrived
	// when a round fell due then counts in it, however late it is read.
	Mark Mark
}

// Span is a stretch of one partition.
type Span struct {
	ledger.Span
	Partition sources.Partition
	// Chunks is keyed by the offset that completed each chunked value.
	Chunks map[int64]*ledger.Chunks
	// OlderLimits is as in a ledger.Part.
	OlderLimits int64
	// Whole says that the round must not go on without any of its records. A Recall has just found them.
	Whole bool
}

// Recall asks whether the records of a closed pane can still be read. The caller answers in Lost.
type Recall struct {
	Pane ledger.Pane
	// Summarize has its admitted rows folded, and their summary held for as long as the Book keeps the pane.
	Summarize bool
	Lost      bool
}

// Round is a closed round.
type Round struct {
	// Entry has the parts of the ledger's entry that a cutter decides.
	Entry *ledger.Entry
	// Resends marks later copies of the round's updates.
	Resends IDs
	// Recounted is how many of an amendment's rows the window's earlier releases had.
	Recounted int
}
