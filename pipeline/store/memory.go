package store

import (
	"bytes"
	"context"
	"slices"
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

// MemoryCopies is a Copies that lasts as long as the process. Its zero value is empty
// and ready.
type MemoryCopies struct {
	mutex sync.Mutex
	// start is the position of the first value.
	start  int64
	values [][]byte
}

// Append adds a value.
func (c *MemoryCopies) Append(_ context.Context, value []byte) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.values = append(c.values, bytes.Clone(value))
	return nil
}

// Read visits the values from a position on.
func (c *MemoryCopies) Read(_ context.Context, from int64, visit func(value []byte, next int64) error) error {
	c.mutex.Lock()
	start, values := c.start, c.values
	c.mutex.Unlock()
	for i := max(from-start, 0); i < int64(len(values)); i++ {
		if err := visit(values[i], start+i+1); err != nil {
			return err
		}
	}
	return nil
}

// DeleteBefore deletes the values before a position.
func (c *MemoryCopies) DeleteBefore(_ context.Context, position int64) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if position > c.start {
		c.start, c.values = position, slices.Clone(c.values[position-c.start:])
	}
	return nil
}

// MemoryPlans is a Plans that lasts as long as the process. Its zero value is empty and ready.
type MemoryPlans struct {
	mutex   sync.Mutex
	version int64
	plan    []byte
}

// Publish keeps a plan unless it has one of a higher version.
func (p *MemoryPlans) Publish(_ context.Context, version int64, plan []byte) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if version >= p.version {
		p.version, p.plan = version, bytes.Clone(plan)
	}
	return nil
}

// Highest gives the version of the plan that it keeps.
func (p *MemoryPlans) Highest(context.Context) (version int64, found bool, err error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.version, p.plan != nil, nil
}

// Plan gives the plan that it keeps, or nil. It must not be changed.
func (p *MemoryPlans) Plan() []byte {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.plan
}
