package main

import (
	"encoding/binary"
	"fmt"
	"os"

	"github.com/fedstreamer/streamer/sources"
)

// partitions is what a new updates topic gets.
const partitions = 4

// readRecords deals the clients out to the partitions in turn, one a millisecond.
//
// A record in the file is its client's number, its count of headers, its value,
// and each header's name and value. Numbers are little-endian uint32s, and bytes
// come after their length.
func readRecords(path string) (source *sources.Memory, clients int, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, 0, err
	}
	source = sources.NewMemory(partitions)
	for file := (cursor{rest: data}); len(file.rest) > 0; {
		client, headers := file.number(), file.number()
		record := sources.Record{Timestamp: int64(client + 1), Value: file.bytes()}
		for ; headers > 0 && !file.short; headers-- {
			record.Headers = append(record.Headers, sources.Header{Key: file.bytes(), Value: file.bytes()})
		}
		if file.short {
			return nil, 0, fmt.Errorf("%s is cut short after %d clients", path, clients)
		}
		source.Append(int32(client%partitions), record)
		clients = client + 1
	}
	return source, clients, nil
}

// cursor gives zeros once it has run short.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) take(size int) (taken []byte) {
	if c.short = c.short || size > len(c.rest); c.short {
		return make([]byte, 4)
	}
	taken, c.rest = c.rest[:size], c.rest[size:]
	return taken
}

func (c *cursor) number() int   { return int(binary.LittleEndian.Uint32(c.take(4))) }
func (c *cursor) bytes() []byte { return c.take(c.number()) }
