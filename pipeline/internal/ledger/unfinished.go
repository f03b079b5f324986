package ledger

import "github.com/fedstreamer/streamer/sources"

// Unfinished is what a round did to the index of unfinished values.
type Unfinished struct {
	// Done lists those that left it. One may come again in Heard.
	Done []SetName `json:"done,omitempty"`
	// Heard lists those of which a chunk was read, the most recent last. Each has
	// only its new Offsets.
	Heard []ChunkSet `json:"heard,omitempty"`
}

// SetName tells chunked values apart.
type SetName struct {
	sources.Partition
	// Identity is a hash of the key, id, checksum and chunk count.
	Identity string `json:"identity"`
}

// ChunkSet is a chunked value of which only some chunks have been read.
type ChunkSet struct {
	SetName
	Client string `json:"client,omitempty"`
	Count  int    `json:"count"`
	Size   int64  `json:"size"`
	// Offsets maps a chunk's number, from 1, to where it is.
	Offsets map[int]int64 `json:"offsets"`
}
