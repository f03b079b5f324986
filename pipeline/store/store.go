// Package store says what a pipeline needs of the places where it keeps its own
// records. The packages beneath it keep them in Kafka and in files.
package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Stores are where a pipeline keeps its own records. Each is optional, and an
// error that wraps sources.ErrUnavailable is tried again.
type Stores struct {
	// Ledger defaults to one in memory.
	Ledger Ledger
	// Checkpoints are all written, and the newest sound one is read.
	Checkpoints []ProgramStateManager
	Rejects     RejectWriter
	// Election chooses one owner among processes that share the Ledger.
	Election Election
	// Copies keeps updates that have yet to count from retention. Workers need the same one.
	Copies Copies
	// CheckIns has devices' requests for tasks, and Plans takes the answers. A pipeline
	// with a selection needs both.
	CheckIns sources.Source
	Plans    Plans
	// Reports has what devices measure of releases. A pipeline with an evaluation needs it.
	Reports sources.Source
	// Answers keeps the helper's, for as long as their rounds' updates. Secure aggregation needs
	// it, and it must not be the log that Copies is.
	Answers Copies
}

// Plans is where an owner tells gateways and clients who has which task. They follow
// the plan with the highest version, which need not be the last that was published.
type Plans interface {
	// Publish adds a plan. After an error it may still appear.
	Publish(ctx context.Context, version int64, plan []byte) error
	// Highest is the highest version that readers can find.
	Highest(ctx context.Context) (version int64, found bool, err error)
}

// Copies is a log of values whose old end can be deleted. Several processes may share it.
type Copies interface {
	// Append adds a value. After an error it may still appear.
	Append(ctx context.Context, value []byte) error
	// Read visits the values from a position on, or from the first that is left, up to at
	// least the last whose Append has returned. Position 0 is the start, and next is the
	// position after the value. The bytes are valid only during the visit, whose error ends Read.
	Read(ctx context.Context, from int64, visit func(value []byte, next int64) error) error
	// DeleteBefore deletes the values before a position that Read gave.
	DeleteBefore(ctx context.Context, position int64) error
}

// Ledger is an append-only log that every writer sees in one order.
type Ledger interface {
	// Append adds an entry. After an error the entry may still appear, even
	// later or more than once.
	Append(ctx context.Context, entry []byte) error
	// Read visits entries from a position up to at least the last whose Append
	// has returned. Position 0 is the start. Reading from an entry's position
	// gives that entry first, and may repeat some that came before it. A
	// position that the ledger does not hold gives a *sources.OutOfRangeError.
	// The entry's bytes are valid only during the visit, whose error ends Read.
	Read(ctx context.Context, from int64, visit func(entry []byte, position int64) error) error
}

// Rejected reports a rejected update. Its JSON is the rejects topic's format.
type Rejected struct {
	Reason schemas.Reason `json:"reason"`
	Detail string         `json:"detail"`
	sources.Partition
	Offset int64 `json:"offset"`
	Row    int   `json:"row"`
	// ClientID is empty if the record did not tell.
	ClientID string `json:"client_id"`
	// Round is the round that the update was for: its own, or else the open one.
	Round int64 `json:"round"`
	// Count is 0 for one row. If a record has very many rejected rows, one Rejected stands
	// for Count of them with the same reason, which lie from Row to LastRow. Detail and
	// Round are then the first one's, and ClientID is empty unless they all share it.
	Count   int `json:"count,omitempty"`
	LastRow int `json:"last_row,omitempty"`
}

// String gives the position, client and round, then the reason and its detail.
func (r Rejected) String() string {
	rows := fmt.Sprint("row ", r.Row)
	if r.Count > 1 {
		rows = fmt.Sprintf("%d of rows %d to %d", r.Count, r.Row, r.LastRow)
	}
	return fmt.Sprintf("%s offset %d %s, from client %q for round %d, rejected as %s: %s",
		r.Partition, r.Offset, rows, r.ClientID, r.Round, r.Reason, r.Detail)
}

// RejectWriter stores rejections, at least once each.
type RejectWriter interface {
	// WriteRejects returns once they are stored, and does not keep the slice.
	WriteRejects(ctx context.Context, rejected []Rejected) error
}

// Election chooses the process that owns a pipeline. It only saves work: the
// ledger is what keeps two owners from both committing.
type Election interface {
	// Campaign waits until this process is the owner.
	Campaign(ctx context.Context) (Lease, error)
}

// Lease is one term of ownership.
type Lease interface {
	// Lost is closed when another process may have taken over.
	Lost() <-chan struct{}
	// Confirm returns nil if the term still runs, and an error once it is lost.
	// It is free while the lease is fresh. After a pause or an outage it
	// waits until the election has answered.
	Confirm(ctx context.Context) error
	// ShowProgress publishes the next offsets to read, so that Kafka's tools
	// show lag. It does not wait.
	ShowProgress(offsets map[sources.Partition]int64)
	// Resign ends the term.
	Resign()
}

// ProgramStateManager stores versions of a program's state, a value tree.
type ProgramStateManager interface {
	// Versions lists the stored versions in rising order.
	Versions(ctx context.Context) ([]int64, error)
	// Save fails with ErrProgramStateExists if the version is stored.
	Save(ctx context.Context, state any, version int64) error
	// Load fails with ErrProgramStateNotFound or ErrProgramStateDamaged.
	Load(ctx context.Context, version int64) (any, error)
	// Remove deletes a version, if it is stored.
	Remove(ctx context.Context, version int64) error
}

// Errors of a ProgramStateManager.
var (
	ErrProgramStateExists   = errors.New("program state already exists")
	ErrProgramStateNotFound = errors.New("program state not found")
	ErrProgramStateDamaged  = errors.New("program state is damaged")
)
