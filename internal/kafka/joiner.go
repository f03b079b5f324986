package kafka

import (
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

// chunkSet is named by its identity.
type chunkSet = chunk.Set[string, setNotes]

type setNotes struct {
	crc                     uint32
	firstOffset, lastOffset int64
	// kept has copies of chunks, by offset.
	kept map[int64][]byte
}

// joiner turns a partition's records into values.
type joiner struct {
	pending      chunk.Sets[string, setNotes]
	keptBytes    int
	largestCount int
}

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

	set, repeated := j.pending.Add(info.Identity(record.Key), info, record.Offset, len(record.Value))
	if set.Notes.kept == nil {
		set.Notes = setNotes{crc: info.CRC, firstOffset: record.Offset, kept: map[int64][]byte{}}
		j.largestCount = max(j.largestCount, info.Count)
	}
	set.Notes.lastOffset = record.Offset
	if !repeated && j.keptBytes+len(record.Value) <= maxKeptBytes {
		set.Notes.kept[record.Offset] = slices.Clone(record.Value)
		j.keptBytes += len(record.Value)
	}
	if set.Complete() {
		j.forget(set)
		value.FirstOffset = set.Notes.firstOffset
		return cloneValue(value), set, true
	}
	for quietest := range j.pending.QuietestFirst() {
		if j.pending.Len()*setCost+j.pending.Chunks()*partCost <= maxIndexBytes {
			break
		}
		j.forget(quietest)
	}
	return Value{}, nil, false
}

func (j *joiner) forget(set *chunkSet) {
	j.pending.Remove(set)
	for _, data := range set.Notes.kept {
		j.keptBytes -= len(data)
	}
}

// mayCompleteAfter tells whether starting earlier could complete another set
// after an offset. It takes writers to send a set's first chunk first.
func (j *joiner) mayCompleteAfter(offset int64, except *chunkSet) bool {
	for set := range j.pending.QuietestFirst() {
		if _, begun := set.Offsets[1]; !begun && set.Notes.lastOffset > offset && (except == nil || set.Name != except.Name) {
			return true
		}
	}
	return false
}
