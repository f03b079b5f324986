package store

import (
	"bytes"
	"context"
	"sync"

	"github.com/fedstreamer/streamer/sources"
)

// MemoryLedger is a Ledger that lasts as long as the process. Its zero value
// is empty and ready.
type MemoryLedger struct {
	mutex   sync.Mutex
	entries [][]byte
}

// Append adds an entry.
func (l *MemoryLedger) Append(_ context.Context, entry []byte) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.entries = append(l.entries, bytes.Clone(entry))
	return nil
}

// Read visits the entries from a position on.
func (l *MemoryLedger) Read(_ context.Context, from int64, visit func(entry []byte, position int64) error) error {
	l.mutex.Lock()
	entries := l.entries
	l.mutex.Unlock()
	end := int64(len(entries))
	if from < 0 || from > end {
		return &sources.OutOfRangeError{Partition: sources.Partition{Topic: "ledger"}, Offset: from, Bounds: sources.Bounds{End: end}}
	}
	for position := from; position < end; position++ {
		if err := visit(entries[position], position); err != nil {
			return err
		}
	}
	return nil
}
