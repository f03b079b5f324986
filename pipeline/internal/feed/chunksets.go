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
// offsets count. Past it, the one that has been silent longest is given up.
const (
	maxUnfinished       = 10_000
	maxUnfinishedChunks = 200_000
	maxClientText       = 256
)

// ChunkSets follows chunked values until their last chunk arrives.
type ChunkSets struct {
	sets chunk.Sets[ledger.SetName, setNotes]
	// done lists the recorded sets that have left since the last Changes.
	done []ledger.SetName
}

type chunkSet = chunk.Set[ledger.SetName, setNotes]

type setNotes struct {
	client string
	heard  time.Time
	// recorded is set once the ledger has the set. fresh holds the offsets that it
	// lacks, and is nil unless the set was heard since the last Changes.
	recorded bool
	fresh    map[int]int64
}

// NewChunkSets goes on from the ledger's unfinished values, which it keeps.
func NewChunkSets(unfinished []ledger.ChunkSet, now time.Time) *ChunkSets {
	c := new(ChunkSets)
	for _, set := range unfinished {
		notes := setNotes{client: set.Client, heard: now, recorded: true}
		c.sets.Insert(&chunkSet{Name: set.SetName, Count: set.Count, Size: set.Size, Offsets: set.Offsets, Notes: notes})
	}
	return c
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
	if set.Notes.fresh == nil {
		set.Notes.client = string(record.Key[:min(len(record.Key), maxClientText)])
		set.Notes.fresh = map[int]int64{}
	}
	if !repeated {
		set.Notes.fresh[info.Index] = record.Offset
	}
	if !set.Complete() {
		return nil, nil
	}
	return &ledger.Chunks{Size: set.Size, Offsets: set.InOrder()}, func() { c.remove(set) }
}

func (c *ChunkSets) remove(set *chunkSet) {
	c.sets.Remove(set)
	if set.Notes.recorded {
		c.done = append(c.done, set.Name)
	}
}

// forLedger describes a set with some of its offsets.
func forLedger(set *chunkSet, offsets map[int]int64) ledger.ChunkSet {
	return ledger.ChunkSet{SetName: set.Name, Client: set.Notes.client, Count: set.Count, Size: set.Size, Offsets: offsets}
}

// Expire gives up the values that are over the budget, and those that have been
// silent since before a time while their partition has no backlog to finish them.
func (c *ChunkSets) Expire(before time.Time, hasBacklog func(sources.Partition) bool) []ledger.ChunkSet {
	var expired []ledger.ChunkSet
	for set := range c.sets.QuietestFirst() {
		over := c.sets.Len() > maxUnfinished || c.sets.Chunks() > maxUnfinishedChunks
		if set.Complete() || (!over && (set.Notes.heard.After(before) || hasBacklog(set.Name.Partition))) {
			break
		}
		c.remove(set)
		expired = append(expired, forLedger(set, set.Offsets))
	}
	return expired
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
