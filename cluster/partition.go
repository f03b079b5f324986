package cluster

import (
	"cmp"
	"fmt"
)

// Partition names one log.
type Partition struct {
	Topic string `json:"topic"`
	Index int32  `json:"partition"`
}

// Compare orders partitions by topic, then index.
func (p Partition) Compare(other Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), cmp.Compare(p.Index, other.Index))
}

func (p Partition) String() string { return fmt.Sprintf("%s partition %d", p.Topic, p.Index) }

// Bounds are a partition's first offset, and the offset after the last one
// that a read-committed reader can see.
type Bounds struct {
	Start, End int64
	// Held counts the offsets from End on that are stored, but lie in or behind a
	// transaction that is still open. A round that falls due waits for them.
	Held int64 `json:",omitempty"`
}

// OutOfRangeError reports an offset that was deleted or never existed.
type OutOfRangeError struct {
	Partition Partition
	Offset    int64
	Bounds    Bounds
}

func (e *OutOfRangeError) Error() string {
	return fmt.Sprintf("%s holds offsets from %d to before %d, not %d", e.Partition, e.Bounds.Start, e.Bounds.End, e.Offset)
}
