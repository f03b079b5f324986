package feed

import (
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// The budget for unfinished values. Their bytes stay in the log, so only their
// offsets count. Past it, the record key that holds the most gives up the value
// that has been silent longest.
const (
	maxUnfinished       = 10_000
	maxUnfinishedChunks = 200_000
	// One key's share also bounds how often a stretch of the log is read to join
	// the values that interleave in it.
	maxUnfinishedOfKey       = 64
	maxUnfinishedChunksOfKey = chunk.MaxCount
	maxClientText            = 256
)

// ChunkSets follows chunked values until their last chunk arrives.
type ChunkSets struct {
	sets chunk.Sets[ledger.SetName, setNotes]
	// done lists the recorded sets that have left since the last Changes.
	done   []ledger.SetName
	shares map[string]*share
	// overdrawn lists the keys that may be past their share.
	overdrawn []*share
}

// share is what one record key holds.
type share struct {
	key string
	// sets starts with the one that has been silent longest.
	sets   []*chunkSet
	chunks int
}

func (s *share) isOverdrawn() bool {
	// Records with no key may be of many devices, so only the whole budget bounds them.
	return s.key != "" && (len(s.sets) > maxUnfinishedOfKey || s.chunks > maxUnfinishedChunksOfKey)
}

type chunkSet = chunk.Set[ledger.SetName, setNotes]

type setNotes struct {
	share *share
	heard time.Time
	// recorded is set once the ledger has the set. fresh holds the offsets that it
	// lacks, and is nil unless the set was heard since the last Changes.
	recorded bool
	fresh    map[int]int64
}

// NewChunkSets goes on from the ledger's unfinished values, which it keeps.
func NewChunkSets(unfinished []ledger.ChunkSet, now time.Time) *ChunkSets {
	c := &ChunkSets{shares: map[string]*share{}}
	for _, set := range unfinished {
		notes := setNotes{share: c.shareOf(set.Client), heard: now, recorded: true}
		restored := &chunkSet{Name: set.SetName, Count: set.Count, Size: set.Size, Offsets: set.Offsets, Notes: notes}
		c.sets.Insert(restored)
		c.charge(restored, len(set.Offsets))
	}
	return c
}

func (c *ChunkSets) shareOf(key string) *share {
	if c.shares[key] == nil {
		c.shares[key] = &share{key: key}
	}
	return c.shares[key]
}

// charge counts a set's new chunks, and makes it the last that its key was heard from.
func (c *ChunkSets) charge(set *chunkSet, chunks int) {
	s := set.Notes.share
	s.drop(set)
	s.sets, s.chunks = append(s.sets, set), s.chunks+chunks
	if s.isOverdrawn() && !slices.Contains(c.overdrawn, s) {
		c.overdrawn = append(c.overdrawn, s)
	}
}

func (s *share) drop(set *chunkSet) {
	if i := slices.Index(s.sets, set); i >= 0 {
		s.sets = slices.Delete(s.sets, i, i+1)
	}
}

// Len counts the unfinished values.
func (c *ChunkSets) Len() int { return c.sets.Len() }

// Add notes the chunk at a reader's head. If that completes its value, Add says where the parts are.
// The set stays until done is called, because a round may close between two
// rows of the value, and the next must then complete it again.
func (c *ChunkSets) Add(reader *Reader, info chunk.Info, now time.Time) (whole *ledger.Chunks, done func()) {
	record := reader.Record()
	name := ledger.SetName{Partition: reader.Partition, Identity: info.Identity(record.Key)}
	set, repeated := c.sets.Add(name, info, record.Offset, reader.Size())
	set.Notes.heard = now
	if set.Notes.share == nil {
		set.Notes.share = c.shareOf(string(record.Key[:min(len(record.Key), maxClientText)]))
	}
	if set.Notes.fresh == nil {
		set.Notes.fresh = map[int]int64{}
	}
	if repeated {
		c.charge(set, 0)
	} else {
		set.Notes.fresh[info.Index] = record.Offset
		c.charge(set, 1)
	}
	if !set.Complete() {
		return nil, nil
	}
	return &ledger.Chunks{Size: set.Size, Offsets: set.InOrder()}, func() { c.remove(set) }
}

func (c *ChunkSets) remove(set *chunkSet) {
	c.sets.Remove(set)
	s := set.Notes.share
	s.drop(set)
	s.chunks -= len(set.Offsets)
	if len(s.sets) == 0 {
		delete(c.shares, s.key)
	}
	if set.Notes.recorded {
		c.done = append(c.done, set.Name)
	}
}

// forLedger describes a set with some of its offsets.
func forLedger(set *chunkSet, offsets map[int]int64) ledger.ChunkSet {
	return ledger.ChunkSet{SetName: set.Name, Client: set.Notes.share.key, Count: set.Count, Size: set.Size, Offsets: offsets}
}

// Expire gives up the values that are over the budget, and those that have been
// silent since before a time while their partition has no backlog to finish them.
func (c *ChunkSets) Expire(before time.Time, hasBacklog func(sources.Partition) bool) []ledger.ChunkSet {
	var expired []ledger.ChunkSet
	giveUp := func(set *chunkSet) {
		c.remove(set)
		expired = append(expired, forLedger(set, set.Offsets))
	}
	for set := c.overBudget(); set != nil; set = c.overBudget() {
		giveUp(set)
	}
	for set := range c.sets.QuietestFirst() {
		if set.Complete() || set.Notes.heard.After(before) || hasBacklog(set.Name.Partition) {
			break
		}
		giveUp(set)
	}
	return expired
}

// overBudget gives the next set to give up for room, or nil.
func (c *ChunkSets) overBudget() *chunkSet {
	for ; len(c.overdrawn) > 0; c.overdrawn = c.overdrawn[1:] {
		s := c.overdrawn[0]
		if i := slices.IndexFunc(s.sets, func(set *chunkSet) bool { return !set.Complete() }); i >= 0 && s.isOverdrawn() {
			return s.sets[i]
		}
	}
	switch {
	case c.sets.Len() > maxUnfinished:
		return c.quietestOfLargest(func(s *share) int { return len(s.sets) }, c.sets.Len()-len(c.shares)+1)
	case c.sets.Chunks() > maxUnfinishedChunks:
		return c.quietestOfLargest(func(s *share) int { return s.chunks }, c.sets.Chunks()-len(c.shares)+1)
	default:
		return nil
	}
}

// quietestOfLargest looks no further once it has found a share of the most that is possible.
func (c *ChunkSets) quietestOfLargest(size func(*share) int, possible int) (found *chunkSet) {
	largest := 0
	for set := range c.sets.QuietestFirst() {
		if held := size(set.Notes.share); held > largest && !set.Complete() {
			found, largest = set, held
		}
		if largest >= possible {
			break
		}
	}
	return found
}

// Changes gives what a commit must record, and starts afresh.
func (c *ChunkSets) Changes() ledger.Unfinished {
	changes := ledger.Unfinished{Done: c.done}
	for set := range c.sets.LatestFirst() {
		if set.Notes.fresh == nil {
			break
		}
		changes.Heard = append(changes.Heard, forLedger(set, set.Notes.fresh))
		set.Notes.fresh, set.Notes.recorded = nil, true
	}
	slices.Reverse(changes.Heard)
	c.done = nil
	return changes
}

// Unfinished copies the sets.
func (c *ChunkSets) Unfinished() []ledger.ChunkSet {
	var sets []ledger.ChunkSet
	for set := range c.sets.QuietestFirst() {
		sets = append(sets, forLedger(set, maps.Clone(set.Offsets)))
	}
	return sets
}
