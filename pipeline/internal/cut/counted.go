package cut

import (
	"iter"
	"math"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// counted cuts sync and async rounds, which close by their number of updates.
type counted struct {
	rules    rounds.Settings
	book     *Book
	pipeline string
	hasher   *hasher
	queue    queue
	checks   Checks
	// abandons says that a round may close with fewer than min.
	abandons bool

	members  members
	admitted ledger.Positions
	// recorded counts each partition's admitted rows that the ledger has as progress,
	// and largest is the size of the largest record among all.
	recorded map[sources.Partition]int
	largest  int
	// named counts the members that named their round.
	named    int
	deadline deadline
	mark     Mark
	closed   ledger.Cause
	finished bool

	// These are of the update that was last judged fit to fold.
	client, resend ID
	remember       bool
}

// New gives the cutter for the rounds after those in a book. The settings must
// have their defaults, and the pipeline's id seeds the hashes of names.
func New(rules rounds.Settings, book *Book, pipeline string, now time.Time) (Cutter, error) {
	if rules.Mode == rounds.Window {
		return newWindows(rules, book, newHasher(pipeline), now)
	}
	return newCounted(rules, book, pipeline), nil
}

func newCounted(rules rounds.Settings, book *Book, pipeline string) *counted {
	return &counted{
		rules: rules, book: book, pipeline: pipeline, hasher: newHasher(pipeline), queue: queue{book: book},
		members: newMembers(rules.Goal), admitted: ledger.Positions{}, recorded: map[sources.Partition]int{},
		abandons: rules.OnShortfall == rounds.Abandon, deadline: newDeadline(rules.Deadline, book),
	}
}

func (c *counted) Open(checks Checks) { c.checks = checks }

func (c *counted) Counts(client []byte) bool { return c.members.has(c.hasher.device(client)) }

func (c *counted) Judge(at *ledger.Position, _ int, rows Rows) Verdict {
	if c.closed != "" {
		return Verdict{}
	}
	u, err := rows.Row(at.Row)
	if err != nil {
		return reject(u, err)
	}
	open := c.book.round + 1
	if u.Round > open {
		return c.hold(at, u)
	}
	// Hashing first lets the two searches wait for memory together.
	c.resend, c.remember = c.hasher.resend(u, c.rules.Mode)
	c.client = c.hasher.device(u.ClientID)
	if c.remember && c.book.ids.has(c.resend) {
		return reject(u, schemas.Reject(schemas.ReasonDuplicate, "this update has counted in an earlier round"))
	}
	if u.Round != 0 && u.Round < open {
		if err := c.checkAge(u.Round); err != nil {
			c.deadline.tooLate(shortID(c.client), u.Round, rows.Arrival())
			return reject(u, err)
		}
	}
	if c.members.has(c.client) {
		return reject(u, schemas.Reject(schemas.ReasonDuplicate, "this client already counts in round %d", open))
	}
	if err := c.checks.allow(at, u, false); err != nil {
		return reject(u, err)
	}
	return fold(u, discount(&c.rules, u.Round, open))
}

// hold lets an update wait for a later round.
func (c *counted) hold(at *ledger.Position, u *schemas.Update) Verdict {
	open := c.book.round + 1
	if err := c.checks.allow(at, u, true); err != nil {
		return reject(u, err)
	}
	if u.Round-open > c.rules.MaxAhead {
		return reject(u, schemas.Reject(schemas.ReasonEarly,
			"round %d is more than max_ahead (%d) past the open round %d", u.Round, c.rules.MaxAhead, open))
	}
	device := shortID(c.hasher.device(u.ClientID))
	if share := waitingShare(&c.rules); c.queue.lenOf(device) >= share && c.queue.len() < c.rules.MaxWaiting {
		return reject(u, schemas.Reject(schemas.ReasonEarly, "round %d is not open, and this client's share of %d updates wait already", u.Round, share))
	}
	if c.queue.len() >= c.rules.MaxWaiting {
		return reject(u, schemas.Reject(schemas.ReasonEarly,
			"round %d is not open, and max_waiting (%d) updates wait already", u.Round, c.rules.MaxWaiting))
	}
	waiter := waiterAt(*at, u.Round)
	waiter.Device = device
	c.queue.add(waiter)
	return Verdict{Rows: 1}
}

// waitingShare is how many updates one client may have waiting: one for each round
// ahead and as many resends, but never more than half of all.
func waitingShare(rules *rounds.Settings) int {
	return min(int(2*min(max(rules.MaxAhead, 500), math.MaxInt32)), (rules.MaxWaiting+1)/2)
}

func waiterAt(at ledger.Position, round int64) ledger.Waiter {
	return ledger.Waiter{Partition: at.Partition, Offset: at.Offset, Row: int32(at.Row), Round: round, Size: int32(at.Size), Chunks: at.Chunks}
}

// checkAge judges an update for a round before the open one.
func (c *counted) checkAge(round int64) error {
	open := c.book.round + 1
	// After max_staleness is raised, a resend from before the remembered rounds
	// could not be told from a new update.
	limit := min(c.rules.MaxStaleness, int64(len(c.book.ids.rounds)))
	switch {
	case c.rules.Mode == rounds.Sync || round <= c.book.closed:
		return schemas.Reject(schemas.ReasonLate, "round %d has closed, and round %d is open", round, open)
	case open-round > limit:
		return schemas.Reject(schemas.ReasonStale, "round %d is %d behind the open round, and the limit is %d", round, open-round, limit)
	default:
		return nil
	}
}

// discount scales the change of an update that was meant for one round and counts
// in another. Round 0 stands for whichever is open.
func discount(rules *rounds.Settings, meant, counted int64) float64 {
	if meant == 0 || meant >= counted || rules.Staleness != rounds.InverseSqrt {
		return 1
	}
	return 1 / math.Sqrt(float64(1+counted-meant))
}

func (c *counted) Count(at *ledger.Position, verdict *Verdict) {
	c.admitted.Add(at, 1)
	c.largest = max(c.largest, at.Size)
	c.checks.count(verdict.Update)
	c.members.add(c.client)
	if verdict.Update.Round != 0 {
		c.named++
	}
	if c.remember {
		c.members.remember(c.resend)
	}
	if c.members.len() >= c.rules.Goal {
		c.closed = ledger.Goal
	}
}

func (c *counted) Tick(tick *Tick) {
	if c.rules.Deadline > 0 {
		c.deadline.tick(tick, c.members.clients)
	}
	if c.closed != "" || c.queue.front() != nil {
		return
	}
	atEnd := tick.Progress.AtEnd()
	cause := c.due(atEnd)
	if cause == "" {
		c.finished = atEnd
		return
	}
	c.mark = c.book.round + 1
	if tick.InOrder || allCaughtUp(tick.Progress, c.mark) {
		c.closed = cause
	}
}

func allCaughtUp(progress Progress, mark Mark) bool {
	for i := range progress.Partitions() {
		if _, caughtUp := progress.CaughtUp(i, mark); !caughtUp {
			return false
		}
	}
	return true
}

// due says why the round closes short of its goal, or "" if it does not yet. At
// the end of the input every deadline has passed.
func (c *counted) due(atEnd bool) ledger.Cause {
	if !c.canCloseShort() {
		return ""
	}
	overdue := c.deadline.passed()
	switch {
	case !overdue && !atEnd:
		return ""
	case c.members.len() < c.rules.Min:
		return ledger.Abandoned
	case overdue:
		return ledger.Deadline
	default:
		return ledger.End
	}
}

func (c *counted) canCloseShort() bool {
	return c.members.len() >= c.rules.Min || (c.members.len() > 0 && c.abandons)
}

func (c *counted) Ready() Ready {
	if c.closed != "" {
		return Ready{Closed: c.closed}
	}
	return Ready{Waiter: c.queue.front(), Finished: c.finished, Mark: c.mark}
}

func (c *counted) Upcoming() iter.Seq[ledger.Waiter] { return c.book.waiting.upcoming(c.queue.taken) }

func (c *counted) Advance() { c.queue.taken++ }

func (c *counted) Close(cursors []ledger.Cursor) Round {
	entry := &ledger.Entry{Cause: c.closed, Admitted: c.admitted.Take(), Resume: ledger.Resume{Cursors: cursors}, Waiting: c.queue.close(cursors)}
	c.deadline.close(c.book.round+1, c.closed != ledger.Goal, c.named)
	entry.Pace = c.deadline.changed(c.book)
	c.closed, c.mark, c.largest, c.named = "", 0, 0, 0
	clear(c.recorded)
	return Round{Entry: entry, Resends: c.members.close()}
}

// Progress lists the open round's updates as waiting for it, so that a restart reads
// them again, or names those that are gone.
func (c *counted) Progress(cursors []ledger.Cursor) *ledger.Entry {
	if c.queue.front() != nil {
		return nil
	}
	return c.progress(c.recordMembers(), cursors)
}

// recordMembers gives the open round's updates that no progress entry has yet.
func (c *counted) recordMembers() (members blocks[ledger.Waiter]) {
	for _, admitted := range c.admitted.Sorted() {
		count := 0
		for at := range admitted.All() {
			count++
			if count > c.recorded[admitted.Partition] {
				at.Size = c.largest
				members.add(waiterAt(at, c.book.round+1))
			}
		}
		c.recorded[admitted.Partition] = count
	}
	return members
}

func (c *counted) progress(members blocks[ledger.Waiter], cursors []ledger.Cursor) *ledger.Entry {
	return &ledger.Entry{Resume: ledger.Resume{Cursors: cursors}, Waiting: c.queue.progress(members, cursors), Pace: c.deadline.changed(c.book)}
}

func (c *counted) Status() Status {
	status := Status{Admitted: c.members.len(), Waiting: c.queue.len()}
	if c.canCloseShort() {
		status.Deadline = c.deadline.end()
	}
	return status
}
