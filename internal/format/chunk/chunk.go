// Package chunk defines the headers of a value that is split over several
// Kafka records, and joins its chunks again.
package chunk

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/fedstreamer/streamer/internal/kernels"
)

// The names of the record headers.
const (
	HeaderID    = "streamer-id"
	HeaderChunk = "streamer-chunk"
	HeaderCRC   = "streamer-crc32c"
)

const (
	// Size is the payload of the chunks that Streamer writes. It leaves room
	// for a key and headers under the 1,000,000 bytes that clients allow by default.
	Size = 960 << 10
	// MaxCount is the most chunks that one value may have.
	MaxCount = 1 << 16
	// maxIDBytes is the longest id.
	maxIDBytes = 1024
)

// Info is what a chunk's headers say.
type Info struct {
	ID string
	// Index counts from 1 to Count.
	Index, Count int
	// CRC is the CRC-32C of the whole value.
	CRC uint32
}

// Header is a record header.
type Header = struct{ Key, Value []byte }

// Checksum is the CRC-32C of data.
func Checksum(data []byte) uint32 { return Extend(0, data) }

// Extend gives the Checksum of some bytes and then data, from that of the former.
func Extend(sum uint32, data []byte) uint32 { return kernels.Checksum(data, sum) }

// Find reads a record's headers. A record is a chunk if it has HeaderChunk.
func Find(headers []Header) (info Info, isChunk bool, err error) {
	var id, position, crc []byte
	for _, header := range headers {
		switch string(header.Key) {
		case HeaderID:
			id = header.Value
		case HeaderChunk:
			position, isChunk = header.Value, true
		case HeaderCRC:
			crc = header.Value
		}
	}
	if !isChunk {
		return Info{}, false, nil
	}
	info, err = Parse(id, position, crc)
	return info, true, err
}

// Parse reads the values of the three headers.
func Parse(id, chunk, crc []byte) (Info, error) {
	if len(id) == 0 || len(id) > maxIDBytes {
		return Info{}, fmt.Errorf("header %s must have 1 to %d bytes, not %d", HeaderID, maxIDBytes, len(id))
	}
	before, after, _ := bytes.Cut(chunk, []byte("/"))
	index, indexErr := strconv.ParseUint(string(before), 10, 63)
	count, countErr := strconv.ParseUint(string(after), 10, 63)
	if indexErr != nil || countErr != nil || index < 1 || index > count {
		return Info{}, fmt.Errorf("header %s must look like 3/17, counting from 1, not %.24q", HeaderChunk, chunk)
	}
	if count > MaxCount {
		return Info{}, fmt.Errorf("header %s declares %d chunks; the limit is %d", HeaderChunk, count, MaxCount)
	}
	sum, err := strconv.ParseUint(string(crc), 16, 32)
	if err != nil || len(crc) != 8 {
		return Info{}, fmt.Errorf("header %s must be eight hex digits, not %.24q", HeaderCRC, crc)
	}
	return Info{ID: string(id), Index: int(index), Count: int(count), CRC: uint32(sum)}, nil
}

// Headers is the inverse of Find.
func (i Info) Headers() []Header {
	return []Header{
		{Key: []byte(HeaderID), Value: []byte(i.ID)},
		{Key: []byte(HeaderChunk), Value: fmt.Appendf(nil, "%d/%d", i.Index, i.Count)},
		{Key: []byte(HeaderCRC), Value: fmt.Appendf(nil, "%08x", i.CRC)},
	}
}
