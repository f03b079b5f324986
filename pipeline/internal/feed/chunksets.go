package feed

import (
	"container/list"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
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
	byName map[ledger.SetName]*list.Element
	// quietest holds *chunkSet, the one that has been silent longest first.
	quietest list.List
	chunks   int
	// done lists the recorded sets that have left since the last Changes.
	done []ledger.SetName
}

type chunkSet struct {
	ledger.ChunkSet
	heard time.Time
	// recorded is set once the ledger has the set. fresh holds the offsets that it
	// lacks, and is nil unless the set was heard since the last Changes.
	recorded bool
	fresh    map[int]int64
}

// NewChunkSets goes on from the ledger's unfinished values, which it keeps.
func NewChunkSets(unfinished []ledger.ChunkSet, now time.Time) *ChunkSets {
	c := &ChunkSets{byName: map[ledger.SetName]*list.Element{}}
	for _, set := range unfinished {
		c.byName[set.SetName] = c.quietest.PushBack(&chunkSet{ChunkSet: set, heard: now, recorded: true})
		c.chunks += len(set.Offsets)
	}
	return c
}

// Len counts the unfinished values.
func (c *ChunkSets) Len() int { return len(c.byName) }

// Add notes the chunk at a lane's head. If that completes its value, Add says where the parts are.
// The set stays until done is called, because a round may close between two
// rows of the value, and the next must then complete it again.
func (c *ChunkSets) Add(lane *Lane, info chunk.Info, now time.Time) (whole *ledger.Chunks, done func()) {
	partition, record := lane.Partition, lane.Record()
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %q %q", info.Count, info.CRC, info.ID, record.Key))
	name := ledger.SetName{Partition: partition, Identity: hex.EncodeToString(sum[:12])}
	element, known := c.byName[name]
	if !known {
		element = c.quietest.PushBack(&chunkSet{ChunkSet: ledger.ChunkSet{
			SetName: name, Count: info.Count, Offsets: map[int]int64{},
			Client: string(record.Key[:min(len(record.Key), maxClientText)]),
		}})
		c.byName[name] = element
	}
	c.quietest.MoveToBack(element)
	set := element.Value.(*chunkSet)
	if set.heard = now; set.fresh == nil {
		set.fresh = map[int]int64{}
	}
	if _, repeated := set.Offsets[info.Index]; !repeated {
		set.Offsets[info.Index], set.fresh[info.Index] = record.Offset, record.Offset
		set.Size += int64(lane.Size())
		c.chunks++
	}
	if len(set.Offsets) < set.Count {
		return nil, nil
	}
	whole = &ledger.Chunks{Size: set.Size, Offsets: make([]int64, set.Count)}
	for index, offset := range set.Offsets {
		whole.Offsets[index-1] = offset
	}
	return whole, func() { c.remove(element) }
}

func (c *ChunkSets) remove(element *list.Element) {
	set := c.quietest.Remove(element).(*chunkSet)
	delete(c.byName, set.SetName)
	c.chunks -= len(set.Offsets)
	if set.recorded {
		c.done = append(c.done, set.SetName)
	}
}

// Expire gives up the values that are over the budget, and those that have been
// silent since before a time while their partition has no backlog to finish them.
func (c *ChunkSets) Expire(before time.Time, hasBacklog func(sources.Partition) bool) []ledger.ChunkSet {
	var expired []ledger.ChunkSet
	for element := c.quietest.Front(); element != nil; element = c.quietest.Front() {
		set := element.Value.(*chunkSet)
		over := len(c.byName) > maxUnfinished || c.chunks > maxUnfinishedChunks
		if len(set.Offsets) == set.Count || (!over && (set.heard.After(before) || hasBacklog(set.Partition))) {
			break
		}
		c.remove(element)
		expired = append(expired, set.ChunkSet)
	}
	return expired
}

// Changes gives what a commit must record, and starts afresh.
func (c *ChunkSets) Changes() ledger.Unfinished {
	changes := ledger.Unfinished{Done: c.done}
	for element := c.quietest.Back(); element != nil && element.Value.(*chunkSet).fresh != nil; element = element.Prev() {
		set := element.Value.(*chunkSet)
		news := set.ChunkSet
		news.Offsets, set.fresh, set.recorded = set.fresh, nil, true
		changes.Heard = append(changes.Heard, news)
	}
	slices.Reverse(changes.Heard)
	c.done = nil
	return changes
}

// Unfinished copies the sets.
func (c *ChunkSets) Unfinished() []ledger.ChunkSet {
	var sets []ledger.ChunkSet
	for element := c.quietest.Front(); element != nil; element = element.Next() {
		set := element.Value.(*chunkSet).ChunkSet
		set.Offsets = maps.Clone(set.Offsets)
		sets = append(sets, set)
	}
	return sets
}
