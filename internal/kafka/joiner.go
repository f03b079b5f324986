package kafka

import (
	"container/list"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/chunk"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// maxKeptBytes bounds the copies of chunks whose sets are unfinished. Past
	// it only their offsets are kept, and they are fetched again when needed.
	maxKeptBytes = 32 << 20
	// maxIndexBytes bounds what is known about unfinished sets. Past it the one
	// that has been quiet for longest is forgotten.
	maxIndexBytes = 32 << 20
	// setCost and partCost are the index's size per set and per chunk, roughly.
	setCost, partCost = 640, 96
)

// setID identifies a set of chunks within a partition.
type setID struct {
	key, id string
	crc     uint32
	count   int
}

type chunkSet struct {
	setID
	parts                   map[int]chunkPart
	firstOffset, lastOffset int64
	size                    int64
	keptBytes, indexBytes   int
}

type chunkPart struct {
	offset int64
	size   int
	// data is nil if the chunk was not kept.
	data []byte
}

// joiner finds the complete sets among chunks that interleave, repeat or come
// out of order.
type joiner struct {
	pending map[setID]*list.Element
	// byActivity holds the pending sets, the quietest first.
	byActivity            list.List
	keptBytes, indexBytes int
	largestCount          int
}

func newJoiner() *joiner { return &joiner{pending: map[setID]*list.Element{}} }

// add takes the next record. If that completes a set, the value lacks its Data
// and owns its other bytes. Otherwise the value points into the record.
func (j *joiner) add(record *Record) (value Value, set *chunkSet, complete bool) {
	value = Value{
		Key: record.Key, Headers: record.Headers, Timestamp: record.Timestamp,
		FirstOffset: record.Offset, Offset: record.Offset, Fault: record.Fault,
	}
	info, isChunk, err := chunk.Find(record.Headers)
	if err != nil {
		value.Fault = schemas.Reject(schemas.ReasonMalformed, "%v", err)
		return value, nil, true
	}
	if !isChunk {
		value.Data = record.Value
		return value, nil, true
	}

	set = j.touch(setID{key: string(record.Key), id: info.ID, crc: info.CRC, count: info.Count}, record.Offset)
	if _, repeated := set.parts[info.Index]; !repeated {
		j.store(set, info.Index, record)
	}
	if len(set.parts) < set.count {
		for j.indexBytes > maxIndexBytes {
			j.forget(j.byActivity.Front().Value.(*chunkSet))
		}
		return Value{}, nil, false
	}
	j.forget(set)
	value.FirstOffset = set.firstOffset
	return cloneValue(value), set, true
}

func (j *joiner) touch(id setID, offset int64) *chunkSet {
	element := j.pending[id]
	if element == nil {
		cost := setCost + len(id.key) + len(id.id)
		element = j.byActivity.PushBack(&chunkSet{setID: id, parts: map[int]chunkPart{}, firstOffset: offset, indexBytes: cost})
		j.pending[id] = element
		j.indexBytes += cost
		j.largestCount = max(j.largestCount, id.count)
	}
	j.byActivity.MoveToBack(element)
	set := element.Value.(*chunkSet)
	set.lastOffset = offset
	return set
}

func (j *joiner) store(set *chunkSet, index int, record *Record) {
	part := chunkPart{offset: record.Offset, size: len(record.Value)}
	if j.keptBytes+part.size <= maxKeptBytes {
		part.data = slices.Clone(record.Value)
		set.keptBytes += part.size
		j.keptBytes += part.size
	}
	set.parts[index] = part
	set.size += int64(part.size)
	set.indexBytes += partCost
	j.indexBytes += partCost
}

func (j *joiner) forget(set *chunkSet) {
	j.byActivity.Remove(j.pending[set.setID])
	delete(j.pending, set.setID)
	j.keptBytes -= set.keptBytes
	j.indexBytes -= set.indexBytes
}

// mayCompleteAfter tells whether starting earlier could complete another set
// after an offset. It takes writers to send a set's first chunk first.
func (j *joiner) mayCompleteAfter(offset int64, except *chunkSet) bool {
	for id, element := range j.pending {
		set := element.Value.(*chunkSet)
		if _, begun := set.parts[1]; !begun && set.lastOffset > offset && (except == nil || id != except.setID) {
			return true
		}
	}
	return false
}
