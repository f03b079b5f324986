package main

import (
	"math/bits"
	"os"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/internal/format/cursor"
	"github.com/fedstreamer/streamer/sources"
)

// partitions is what a new updates topic gets.
const partitions = 4

// readRecords deals the clients out to the partitions in turn, one a millisecond.
//
// A record in the file is its client's number, its count of headers, its value,
// and each header's name and value. Numbers are little-endian uint32s, and bytes
// come after their length.
func readRecords(path string) (source *sources.Memory, clients int) {
	file := cursor.New(harness.Must(os.ReadFile(path)))
	number := func() int64 { return int64(bits.ReverseBytes32(uint32(file.Int32()))) }
	source = sources.NewMemory(partitions)
	for file.Len() > 0 {
		client, headers := number(), number()
		record := sources.Record{Timestamp: client + 1, Value: file.Take(number())}
		for ; headers > 0 && !file.Failed(); headers-- {
			record.Headers = append(record.Headers, sources.Header{Key: file.Take(number()), Value: file.Take(number())})
		}
		if file.Failed() {
			harness.Fail("%s is cut short after %d clients", path, clients)
		}
		source.Append(int32(client%partitions), record)
		clients = int(client) + 1
	}
	return source, clients
}
