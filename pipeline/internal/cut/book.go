package cut

import (
	"fmt"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/sources"
)

// Book is what cutters keep from round to round: how far the log has been read,
// and what was read that no round has settled. Only entries change it, whether
// they were made here or read from the ledger, so it can be saved at any moment.
type Book struct {
	round int64
	// closed is the newest round for which every update is late.
	closed     int64
	cursors    []ledger.Cursor
	unfinished unfinishedIndex
	ids        recentIDs
	waiting    waiting
	windows    windowIndex
	pace       ledger.Pace
}

// NewBook starts at an origin.
func NewBook(origin *ledger.Entry) *Book { return &Book{cursors: origin.Resume.Cursors} }

// Cursors say where reading goes on.
func (b *Book) Cursors() []ledger.Cursor { return b.cursors }

// Unfinished copies the values that lack chunks, the one silent longest first.
func (b *Book) Unfinished() []ledger.ChunkSet { return b.unfinished.list() }

// Earliest gives each partition's lowest offset that later rounds may need.
func (b *Book) Earliest() map[sources.Partition]int64 {
	earliest := map[sources.Partition]int64{}
	for _, cursor := range b.cursors {
		earliest[cursor.Partition] = cursor.Offset
	}
	for partition, ranges := range b.Needed() {
		earliest[partition] = min(earliest[partition], ranges[0].Start)
	}
	return earliest
}

// Commit moves on by a round, in which the updates with those IDs counted.
func (b *Book) Commit(entry *ledger.Entry, rules rounds.Settings, ids IDs) error {
	if err := b.AddProgress(entry); err != nil {
		return err
	}
	b.round = entry.Round
	b.windows.noteRows(entry)
	if rules.Mode == rounds.Sync || entry.Cause == ledger.Rollback || entry.Cause == ledger.Reshape {
		b.closed = entry.Round
	}
	b.ids.push(ids, rules.RememberIDs)
	b.waiting.open(b.round + 1)
	return nil
}

// Panes gives the closed panes that later releases may need, in order. They are valid until the book moves on.
func (b *Book) Panes() []ledger.Pane { return b.windows.kept }

// CloseEarlierRounds makes every update late that is for a round before the open one.
func (b *Book) CloseEarlierRounds() { b.closed = b.round }

// Hasten makes a client's waiting updates due, so that the open round judges them again.
func (b *Book) Hasten(client []byte, pipeline string) {
	b.waiting.hasten(shortID(newHasher(pipeline).device(client)), b.round+1)
}

// AddProgress takes in what an entry says of the reading of the log.
func (b *Book) AddProgress(entry *ledger.Entry) error {
	added, err := ledger.DecodeWaiters(entry.Waiting.Added, entry.Waiting.Devices, entry.Resume.Cursors)
	if err != nil {
		return fmt.Errorf("round %d: %w", entry.Round, err)
	}
	if taken := entry.Waiting.Taken; taken < 0 || taken > len(b.waiting.due) {
		return fmt.Errorf("round %d took %d waiting updates, but %d were due", entry.Round, taken, len(b.waiting.due))
	}
	if err := b.windows.apply(entry.Windows); err != nil {
		return fmt.Errorf("round %d: %w", entry.Round, err)
	}
	b.cursors = entry.Resume.Cursors
	if entry.Pace != nil {
		b.pace = *entry.Pace
	}
	if entry.Version == 1 {
		b.unfinished = unfinishedIndex{}
		b.unfinished.apply(ledger.Unfinished{Heard: entry.Resume.Unfinished})
	}
	b.unfinished.apply(entry.Unfinished)
	b.waiting.take(entry.Waiting.Taken)
	b.waiting.add(added)
	b.waiting.open(b.round + 1)
	return nil
}

// SavedBook is a Book in a checkpoint.
type SavedBook struct {
	Round   int64           `json:"round"`
	Closed  int64           `json:"closed"`
	Resume  ledger.Resume   `json:"resume"`
	Windows *ledger.Windows `json:"windows,omitempty"`
	Pace    ledger.Pace     `json:"pace,omitzero"`
	// These can be large, so they are stored beside the JSON.
	IDs     any    `json:"-"`
	Waiting []byte `json:"-"`
	Devices []byte `json:"-"`
}

// Save gives the book in a form that later rounds do not change.
func (b *Book) Save() SavedBook {
	waiting, devices := ledger.EncodeWaiters(b.waiting.all(), b.cursors)
	return SavedBook{
		Round: b.round, Closed: b.closed, Resume: ledger.Resume{Cursors: b.cursors, Unfinished: b.Unfinished()}, Windows: b.windows.save(),
		Pace: b.pace, IDs: b.ids.save(), Waiting: waiting, Devices: devices,
	}
}

// These are about the least that an open window and a run of positions take in a checkpoint.
const windowBytes, runBytes = 150, 16

// Size is the bytes of the parts that can be large.
func (s SavedBook) Size() int {
	size := len(s.Waiting) + len(s.Devices)
	if s.Windows != nil {
		size += (len(s.Windows.Open) + len(s.Windows.Kept)) * windowBytes
		for _, pane := range s.Windows.Kept {
			for _, admitted := range pane.Admitted {
				size += len(admitted.Runs) * runBytes
			}
		}
		if s.Windows.Packed != nil {
			size += len(s.Windows.Packed.Data)
		}
	}
	rounds, _ := s.IDs.([]any)
	for _, round := range rounds {
		ids, _ := round.([]byte)
		size += len(ids)
	}
	return size
}

// Open makes the book again.
func (s SavedBook) Open() (*Book, error) {
	b := &Book{round: s.Round, closed: s.Closed, cursors: s.Resume.Cursors, pace: s.Pace}
	b.unfinished.apply(ledger.Unfinished{Heard: s.Resume.Unfinished})
	if err := b.ids.load(s.IDs); err != nil {
		return nil, err
	}
	if err := b.windows.apply(s.Windows); err != nil {
		return nil, err
	}
	waiters, err := ledger.DecodeWaiters(s.Waiting, s.Devices, s.Resume.Cursors)
	if err != nil {
		return nil, err
	}
	b.waiting.add(waiters)
	b.waiting.open(b.round + 1)
	return b, nil
}
