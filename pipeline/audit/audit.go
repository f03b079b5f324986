// Package audit finds a client's updates in the log, and tells what became of each
// from the pipeline's ledger and its rejections.
package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/internal/linefile"
	"github.com/fedstreamer/streamer/pipeline/internal/topiclog"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Position is where an update lies. A chunked one lies at its last chunk.
type Position struct {
	sources.Partition
	Offset int64
	Row    int
}

func (p Position) String() string {
	return fmt.Sprintf("%s offset %d row %d", p.Partition, p.Offset, p.Row)
}

// Status is how far an update has come.
type Status string

// The statuses.
const (
	// Waiting is unread, in the open round, or held for a later one.
	Waiting Status = "waiting"
	// Counted is in a committed round.
	Counted Status = "counted"
	// Rejected is in no round. Only if the pipeline crashes before its next commit
	// is the update judged again, and the ledger may then overrule this.
	Rejected Status = "rejected"
	// Unknown is older than what an Auditor remembers, or lies among rows of which
	// one rejection stands for only some.
	Unknown Status = "unknown"
)

// ReasonAbandoned rejects the updates of a round that closed with too few.
const ReasonAbandoned schemas.Reason = "abandoned"

// ReasonMasked rejects the updates of a secure round whose masks the helper did not give.
const ReasonMasked schemas.Reason = "masked"

// ReasonBeforeStart rejects the updates that lie before the pipeline's source.start.
const ReasonBeforeStart schemas.Reason = "before_start"

// Fate is what became of an update.
type Fate struct {
	Status Status `json:"status"`
	// Round is the one that it counted in, or if rejected the one that it was for.
	Round  int64          `json:"round,omitempty"`
	Reason schemas.Reason `json:"reason,omitempty"`
	Detail string         `json:"detail,omitempty"`
}

// Config says which pipeline to audit.
type Config struct {
	Cluster cluster.Config
	// Name starts the names of the ledger and the rejects topic.
	Name string
	// Dir, unless empty, is the folder of a pipeline's file stores, which is read
	// in place of the cluster.
	Dir string
	// Rounds and Rejections are how many of the newest are remembered, which
	// bounds time and memory. They default to 1,000 and 100,000. A client with
	// far more rejections than others loses its own first.
	Rounds, Rejections int
}

// Auditor looks up positions, for any number of goroutines. It reads only what
// is new since its last lookup.
type Auditor struct {
	// client is nil for files.
	client *kafka.Client
	// turn guards the rest. It is a channel so that a caller can stop waiting.
	turn      chan struct{}
	refreshed time.Time
	failure   error
	rounds    *roundIndex
	rejects   *rejectIndex
	// variablesRead is when Variables last began to read the ledger.
	variablesRead time.Time
}

// tailer finds the end of a ledger or a log of rejections without reading it all.
type tailer interface {
	// Tail gives the positions of the newest values, at most count and none before from.
	Tail(ctx context.Context, from int64, count int) (sources.Bounds, error)
}

// Open connects. It creates nothing, and missing topics or files read as empty.
func Open(ctx context.Context, config Config) (*Auditor, error) {
	config.Rounds = cmp.Or(max(config.Rounds, 0), 1000)
	config.Rejections = cmp.Or(max(config.Rejections, 0), 100_000)
	a := &Auditor{turn: make(chan struct{}, 1), rounds: &roundIndex{keep: config.Rounds}, rejects: &rejectIndex{keep: config.Rejections, known: newRejections(config.Rejections)}}
	if config.Dir != "" {
		a.rounds.log = &linefile.Ledger{Path: filepath.Join(config.Dir, linefile.LedgerName)}
		a.rejects.log = linefile.Log{Path: filepath.Join(config.Dir, linefile.RejectsName)}
		return a, nil
	}
	var err error
	if a.client, err = kafka.Dial(ctx, config.Cluster); err != nil {
		return nil, err
	}
	a.rounds.log = &topiclog.Ledger{Log: topiclog.Log{Client: a.client, Topic: config.Name + ".ledger"}}
	a.rejects.log = topiclog.Log{Client: a.client, Topic: config.Name + ".rejects"}
	return a, nil
}

// Close disconnects.
func (a *Auditor) Close() error {
	if a.client == nil {
		return nil
	}
	return a.client.Close()
}

// Lookup gives the fate of an update as of the call. An error that wraps
// sources.ErrUnavailable may pass.
func (a *Auditor) Lookup(ctx context.Context, at Position) (Fate, error) {
	asked := time.Now()
	if err := a.takeTurn(ctx); err != nil {
		return Fate{}, err
	}
	defer a.endTurn()
	if fate, found := a.rounds.find(at); found {
		return fate, nil
	}
	// Callers that queued behind one reading share the next.
	if a.refreshed.Before(asked) {
		began := time.Now()
		err := a.refresh(ctx)
		if ctx.Err() != nil {
			return Fate{}, ctx.Err()
		}
		a.refreshed, a.failure = began, err
	}
	if a.failure != nil {
		return Fate{}, a.failure
	}
	return a.judge(at), nil
}

// Variables visits the model's variables as of the call, which are nil if it has none yet.
// Visits come one at a time, in the ledger's order.
func (a *Auditor) Variables(ctx context.Context, visit func([]schemas.Spec) error) error {
	asked := time.Now()
	if err := a.takeTurn(ctx); err != nil {
		return err
	}
	defer a.endTurn()
	if a.variablesRead.Before(asked) {
		began := time.Now()
		if err := a.rounds.refresh(ctx); err != nil && !errors.Is(err, kafka.ErrNoTopic) {
			return err
		}
		a.variablesRead = began
	}
	return visit(a.rounds.variables)
}

func (a *Auditor) takeTurn(ctx context.Context) error {
	select {
	case a.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *Auditor) endTurn() { <-a.turn }

// refresh reads the ledger first, because a round's rejections are stored
// before its entry.
func (a *Auditor) refresh(ctx context.Context) error {
	if err := a.rounds.refresh(ctx); err != nil && !errors.Is(err, kafka.ErrNoTopic) {
		return err
	}
	if err := a.rejects.refresh(ctx, a.rounds.read); err != nil && !errors.Is(err, kafka.ErrNoTopic) {
		return err
	}
	return nil
}

// judge lets the ledger overrule a rejection, which may come from an owner that
// died before its commit.
func (a *Auditor) judge(at Position) Fate {
	if fate, found := a.rounds.find(at); found {
		return fate
	}
	if isBefore(at, a.rounds.started) {
		return Fate{Status: Rejected, Reason: ReasonBeforeStart, Detail: "it lies before source.start, and is never read"}
	}
	if isBefore(at, a.rounds.forgotten) {
		return Fate{Status: Unknown}
	}
	return a.rejects.known.find(at)
}
