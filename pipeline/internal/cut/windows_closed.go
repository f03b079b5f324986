package cut

import (
	"slices"
	"time"
	"unique"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

var errResent = schemas.Reject(schemas.ReasonDuplicate, "another record with this client and update_id counts in the window")

// closedWindow judges the rows in a closed window's spans, which may hold rows of
// other windows too.
type closedWindow struct {
	// pane is the window's last, which ends with it.
	pane  ledger.Window
	end   int64
	cause ledger.Cause
	// folds is false if an amendment leaves the last pane as it was.
	folds bool
	// since is when the rows that lead to this release began to wait, or their pane closed.
	since time.Time
	// An amendment has a revision, and each partition's first row that no earlier one has seen.
	revision     int64
	judgedBefore []ledger.Cursor

	hasher *hasher
	checks Checks
	index  *rowIndex
	// recalls and spans are those that have yet to be offered.
	recalls    []Recall
	spans      []Span
	stragglers stragglers

	admitted ledger.Positions
	rows     int
	// recounted is how many of the rows an earlier release had, themselves or as their originals.
	recounted int
	// countedIn gives the record in which each update id counted, since the rows of
	// one record may share an id. A resend has the times of its original, so no id
	// need outlive its window.
	countedIn map[ID]record
	// judged lists the ids in the last verdict.
	judged []judgedID
	// displaced has the ids that count in a record which no earlier release has seen. Each gives
	// the record that counted before, once that has been met.
	displaced map[ID]record
	// isDisplaced says that the last verdict rejects such a record.
	isDisplaced bool
}

type judgedID struct {
	id ID
	in record
}

// record is a place in the log. With no partition, it stands for all that were cut from one file.
type record struct {
	partition unique.Handle[sources.Partition]
	offset    int64
}

func newClosedWindow(window ledger.Window, end int64, hasher *hasher, checks Checks, index *rowIndex) *closedWindow {
	c := &closedWindow{
		pane: window, end: end, hasher: hasher, checks: checks, index: index,
		admitted: ledger.Positions{}, countedIn: map[ID]record{}, displaced: map[ID]record{},
	}
	for _, part := range window.Parts {
		for _, span := range part.Spans {
			c.spans = append(c.spans, Span{Span: span, Partition: part.Partition, Chunks: part.Chunks, OlderLimits: part.OlderLimits})
		}
	}
	return c
}

func (c *closedWindow) judge(at *ledger.Position, end int, rows Rows) Verdict {
	c.isDisplaced = false
	verdict := c.judgeRows(at, end, rows)
	verdict.Repeated = c.wasJudged(at) && !c.isDisplaced
	if c.isDisplaced && verdict.Rows == 1 {
		c.recounted++
	}
	return verdict
}

// wasJudged reports whether an earlier release has seen a row.
func (c *closedWindow) wasJudged(at *ledger.Position) bool {
	i, found := slices.BinarySearchFunc(c.judgedBefore, at.Partition.Value(), compareCursor)
	if !found {
		return false
	}
	unseen := c.judgedBefore[i]
	return at.Offset < unseen.Offset || (at.Offset == unseen.Offset && at.Row < unseen.Row)
}

func (c *closedWindow) judgeRows(at *ledger.Position, end int, rows Rows) Verdict {
	c.judged = c.judged[:0]
	from, to := c.index.narrow(c.pane.Start, at, end, rows)
	if from > at.Row {
		return Verdict{Rows: from - at.Row}
	}
	times := rows.Times(at.Row, to)
	if outside := c.countOutside(times); outside > 0 {
		c.index.begin(at, end)
		return Verdict{Rows: outside}
	}
	if first, found := c.stragglers[at.Partition]; found && at.Offset >= first.Offset {
		if at.Offset > first.Offset || at.Row >= first.Row {
			u, _ := rows.Row(at.Row)
			return reject(u, errClosed(c.pane.Start))
		}
		times = times[:min(len(times), first.Row-at.Row)]
	}
	if len(c.checks) == 0 {
		times = times[:min(len(times), rows.MaxRun(at.Row))]
		if size := rows.Run(at.Row, countWithin(times, c.pane.Start, c.end)); size > 1 {
			return c.judgeRun(*at, size, rows)
		}
	}
	u, err := c.readNew(*at, rows)
	if err == nil {
		err = c.checks.allow(at, u, false)
	}
	if err != nil {
		return reject(u, err)
	}
	return fold(u, 1)
}

func (c *closedWindow) countOutside(times []int64) int {
	for i, t := range times {
		if t >= c.pane.Start && t < c.end {
			return i
		}
	}
	return len(times)
}

// judgeRun reads the rows one by one only if they have ids.
func (c *closedWindow) judgeRun(at ledger.Position, size int, rows Rows) Verdict {
	for end := at.Row + size; at.Row < end && rows.HasUpdateIDs(); at.Row++ {
		if _, err := c.readNew(at, rows); err != nil {
			return Verdict{Rows: size, Rejection: err}
		}
	}
	return Verdict{Rows: size, Fold: true, Discount: 1}
}

// readNew reads a row, and rejects it if it is a resend.
func (c *closedWindow) readNew(at ledger.Position, rows Rows) (*schemas.Update, error) {
	u, err := rows.Row(at.Row)
	if err != nil {
		return u, err
	}
	id, named := c.hasher.resend(u, rounds.Sync)
	if !named || (len(c.judged) > 0 && c.judged[len(c.judged)-1].id == id) {
		return u, nil
	}
	in := record{at.Partition, at.Offset}
	if u.File != 0 {
		// All of a file's records may have the id, but each only once.
		inPart := ID{Hi: ^id.Hi, Lo: id.Lo + uint64(u.Part)}
		if !c.isNew(inPart, in) {
			return u, c.resent(inPart, &at)
		}
		in = record{offset: u.File}
	}
	if !c.isNew(id, in) {
		return u, c.resent(id, &at)
	}
	return u, nil
}

// resent rejects a row whose id counts elsewhere. A late resend on an earlier partition is read
// first and takes its original's place, so the original is then the duplicate to report.
func (c *closedWindow) resent(id ID, at *ledger.Position) error {
	original, found := c.displaced[id]
	in := record{at.Partition, at.Offset}
	if found && c.wasJudged(at) && (original == record{} || original == in) {
		c.displaced[id], c.isDisplaced = in, true
	}
	return errResent
}

// isNew adds an id to the verdict, unless it has counted in another record.
func (c *closedWindow) isNew(id ID, in record) bool {
	if earlier, counted := c.countedIn[id]; counted && earlier != in {
		return false
	}
	c.judged = append(c.judged, judgedID{id, in})
	return true
}

func (c *closedWindow) count(at *ledger.Position, verdict *Verdict) {
	c.admitted.Add(at, verdict.Rows)
	c.rows += verdict.Rows
	if verdict.Repeated {
		c.recounted += verdict.Rows
	}
	isLate := len(c.judgedBefore) > 0 && !verdict.Repeated
	for _, judged := range c.judged {
		if _, counted := c.countedIn[judged.id]; isLate && !counted {
			c.displaced[judged.id] = record{}
		}
		c.countedIn[judged.id] = judged.in
	}
	if verdict.Rows == 1 {
		c.checks.count(verdict.Update)
	}
}
