package store

import (
	"context"
	"io"

	"github.com/fedstreamer/streamer/sources"
)

// Channel names one of the logs between the coordinator and the workers.
type Channel string

// The channels.
const (
	// Briefs carry what workers need of each round's state.
	Briefs Channel = "briefs"
	// Orders go to the workers, and Reports come back.
	Orders  Channel = "orders"
	Reports Channel = "reports"
)

// Exchange joins a coordinator and its workers. An error that wraps
// sources.ErrUnavailable is tried again.
type Exchange interface {
	// Send appends a message of any size, and gives the position after it. Write
	// may be called more than once.
	Send(ctx context.Context, channel Channel, write func(io.Writer) error) (end int64, err error)
	// End is the position after the messages sent so far.
	End(ctx context.Context, channel Channel) (int64, error)
	// Follow visits the messages from a position on, until an error. It may
	// skip those that retention has removed. Data lasts only for the visit.
	Follow(ctx context.Context, channel Channel, from int64, visit func(data []byte) error) error
	// Trim may delete the messages before a position.
	Trim(ctx context.Context, channel Channel, before int64) error
	// Share joins the workers, and calls work with each set of partitions that
	// falls to this one. Work's context ends when the set may change. Share
	// returns work's error, unless that context had ended.
	Share(ctx context.Context, work func(context.Context, Shift) error) error
}

// Shift is a worker's partitions for a while.
type Shift struct {
	Worker     string
	Partitions []sources.Partition
	// ShowProgress publishes an offset for Kafka's tools. It does not wait.
	ShowProgress func(partition sources.Partition, offset int64)
}
