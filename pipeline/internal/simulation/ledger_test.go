package simulation

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/sources"
)

// entry is the oracle's own reading of a ledger entry's JSON.
type entry struct {
	Kind, Parent, Cause, Digest string
	Round                       int64
	Time                        time.Time
	Rejected                    map[string]int
	Admitted                    admittedRuns
	Resume                      struct{ Cursors []position }
	Unfinished                  struct {
		Done  []setName
		Heard []struct {
			setName
			chunkSet
		}
	}
	Waiting struct {
		Taken int
		Added []byte
	}
	Restored *struct {
		Round int64
		State []byte
	}
	LostFrom   int64 `json:"lost_from"`
	Checkpoint []byte
	Windows    struct {
		Closed int64
		Done   []int64
		Late   []period
	}
	Stats struct {
		WindowStart time.Time `json:"window_start"`
	}
	decisions
	secrecy

	// These come from watching the writer, so that the entry cannot vouch for itself.
	writer     *process
	won        bool
	hash       string
	settings   settings
	rejections []pipeline.Rejected
	// skipped is what the writer had warned that it skips, and deleted what
	// retention had removed by then.
	skipped []skip
	deleted offsets
	// lost is the part of that which need not have had a copy.
	lost offsets
	// covered is the newest round with a checkpoint that the writer could have used.
	covered int64
	// recalled is the writer's.
	recalled int64
	// plans is what the writer went on to publish before its next entry.
	plans []publishedPlan
}

type setName struct {
	Partition int32
	Identity  string
}

type chunkSet struct {
	Count   int
	Offsets map[int]int64
}

type position struct {
	Partition   int32
	Offset, Row int64
}

func (p position) before(other position) bool {
	return p.Offset < other.Offset || (p.Offset == other.Offset && p.Row < other.Row)
}

type admittedRuns []struct {
	Partition int32
	Runs      [][4]int64
	Chunks    map[int64]struct{ Offsets []int64 }
}

func (e *entry) admitted() []position { return e.Admitted.positions() }

func (a admittedRuns) positions() (positions []position) {
	for _, partition := range a {
		for _, run := range partition.Runs {
			for record := range run[1] {
				for row := range run[3] {
					positions = append(positions, position{partition.Partition, run[0] + record, run[2] + row})
				}
			}
		}
	}
	return positions
}

func (e *entry) restoresModel() bool { return e.Restored != nil && e.writer.model != nil }

func (e *entry) isProgress() bool { return e.Kind == "progress" }

// open is the round that was open while the entry's rows were read.
func (e *entry) open() int64 {
	if e.Kind == "round" {
		return e.Round
	}
	return e.Round + 1
}

func (e *entry) String() string {
	if e.isProgress() {
		return fmt.Sprint("progress in round ", e.open(), " up to ", e.Resume.Cursors)
	}
	return fmt.Sprint(e.Kind, " ", e.Round)
}

type waiter struct {
	at    position
	round int64
}

// newWaiters lists the updates that began to wait, in their order. Those that wait
// for the open round are its members so far.
func (e *entry) newWaiters() (waiters []waiter) {
	data, previous := e.Waiting.Added, map[int64]int64{}
	next := func() int64 {
		n, size := binary.Varint(data)
		data = data[size:]
		return n
	}
	for len(data) > 0 {
		cursor, step, row, round, _, chunks := next(), next(), next(), next(), next(), next()
		for range chunks {
			next()
		}
		previous[cursor] += step
		waiters = append(waiters, waiter{position{e.Resume.Cursors[cursor].Partition, previous[cursor], row}, round})
	}
	return waiters
}

func (e *entry) cursor(partition int32) position {
	for _, cursor := range e.Resume.Cursors {
		if cursor.Partition == partition {
			return cursor
		}
	}
	return position{Partition: partition}
}

// reaches reports whether there is an entry, with no cursor before those positions.
func (e *entry) reaches(ends []position) bool {
	return e != nil && !slices.ContainsFunc(ends, func(end position) bool { return e.cursor(end.Partition).before(end) })
}

type ledgerTopic struct {
	*world
	records [][]byte
	tipHash string
	// chain holds every entry that won, and rounds the one of each round, from the origin on.
	chain, rounds []*entry
	// resume is the newest of them that has cursors.
	resume *entry
}

func (l *ledgerTopic) round() int64 { return int64(len(l.rounds)) - 1 }

func (l *ledgerTopic) add(data []byte, e *entry) {
	l.records = append(l.records, data)
	if e.Parent != l.tipHash {
		l.counts["entry that lost"]++
		l.countIf(e.Intended != nil && !e.won, "intent that lost")
		if !e.won {
			e.writer.countOverlap("lost race")
		}
		return
	}
	sum := sha256.Sum256(data)
	l.tipHash, e.won = hex.EncodeToString(sum[:16]), true
	e.hash = l.tipHash
	if e.Cause == "rollback" && l.resume.isProgress() {
		l.counts["rollback after progress"]++
	}
	l.chain = append(l.chain, e)
	if e.Kind == "origin" || e.Kind == "round" {
		l.rounds = append(l.rounds, e)
	}
	if e.Kind == "origin" || e.Kind == "round" || e.isProgress() || e.Resume.Cursors != nil {
		l.resume = e
	}
	e.writer.resume = l.resume
	l.require(e.Round == l.round(), "the %s entry at round %d says round %d", e.Kind, l.round(), e.Round)
}

type ledgerClient struct {
	*process
	lastData  []byte
	lastEntry *entry
}

func (c *ledgerClient) Append(_ context.Context, data []byte) error {
	if !bytes.Equal(data, c.lastData) {
		c.lastData, c.lastEntry = bytes.Clone(data), &entry{settings: c.settings}
		if err := json.Unmarshal(data, c.lastEntry); err != nil {
			return err
		}
	}
	data, e := c.lastData, c.lastEntry
	return c.write(true, &call{
		name:  fmt.Sprint("append ", e.Kind, " ", e.Round, " ", e.Cause),
		stage: committing, round: e.Round, step: e.step(),
		made:   func() { c.propose(e) },
		effect: func() { c.world.ledger.add(data, e) },
	})
}

// propose notes what an entry's writer had done before its first try.
func (p *process) propose(e *entry) {
	if e.writer != nil {
		return
	}
	e.writer, e.skipped, e.deleted = p, p.log.skips(), maps.Clone(p.world.retention.deleted)
	e.rejections, p.rejected, e.covered = p.rejected, nil, p.covered()
	e.recalled, e.lost = p.recalled, p.world.retention.lost()
	if e.step() == appendingRound {
		p.world.ledger.adoptIntent(e)
	}
	p.checkEntryOrder(e)
}

func (e *entry) step() string {
	switch {
	case e.Intended != nil:
		return appendingIntent
	case e.Masking.Batch != nil:
		return appendingRound
	default:
		return ""
	}
}

func (c *ledgerClient) Read(_ context.Context, from int64, visit func([]byte, int64) error) error {
	var records [][]byte
	read := &call{name: fmt.Sprint("read the ledger at ", from), faults: readFaults, faultRate: c.world.plan.faultRate / 5}
	read.made = func() {
		if c.proposal != nil && !c.readBack {
			read.stage, read.round = committing, c.proposal.Round
		}
	}
	read.effect = func() {
		records = c.world.ledger.records
		c.noteLedgerRead()
	}
	if err := c.await(read); err != nil {
		return err
	}
	if from > int64(len(records)) {
		return &sources.OutOfRangeError{Offset: from, Bounds: sources.Bounds{End: int64(len(records))}}
	}
	for at, data := range records[from:] {
		if err := visit(data, from+int64(at)); err != nil {
			return err
		}
	}
	return nil
}
