package pipeline

import (
	"context"
	"io"

	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/file"
	"github.com/fedstreamer/streamer/pipeline/store/kafka"
	"github.com/fedstreamer/streamer/program"
	"github.com/fedstreamer/streamer/sources"
)

// The names here have moved to packages of their own.

// These are the names of package store and the packages beneath it.
type (
	Stores              = store.Stores
	Ledger              = store.Ledger
	MemoryLedger        = store.MemoryLedger
	Rejected            = store.Rejected
	RejectWriter        = store.RejectWriter
	Election            = store.Election
	Lease               = store.Lease
	Exchange            = store.Exchange
	ProgramStateManager = store.ProgramStateManager

	FileStores              = file.Stores
	FileStoresConfig        = file.Config
	FileProgramStateManager = file.StateManager
	FileStateOptions        = file.StateOptions

	KafkaStores              = kafka.Stores
	KafkaStoresConfig        = kafka.Config
	KafkaProgramStateManager = kafka.StateManager
	KafkaStateConfig         = kafka.StateConfig
	KafkaExchange            = kafka.Exchange
)

// Errors of a ProgramStateManager.
var (
	ErrProgramStateExists   = store.ErrProgramStateExists
	ErrProgramStateNotFound = store.ErrProgramStateNotFound
	ErrProgramStateDamaged  = store.ErrProgramStateDamaged
)

// LoadLatest is [store.LoadLatest].
func LoadLatest(ctx context.Context, manager ProgramStateManager) (state any, version int64, err error) {
	return store.LoadLatest(ctx, manager)
}

// OpenFileStores is [file.Open].
func OpenFileStores(config FileStoresConfig) (*FileStores, error) { return file.Open(config) }

// NewFileProgramStateManager is [file.OpenStateManager].
func NewFileProgramStateManager(dir string, options FileStateOptions) (*FileProgramStateManager, error) {
	return file.OpenStateManager(dir, options)
}

// OpenKafkaStores is [kafka.Open].
func OpenKafkaStores(ctx context.Context, config KafkaStoresConfig) (*KafkaStores, error) {
	return kafka.Open(ctx, config)
}

// NewKafkaProgramStateManager is [kafka.OpenStateManager].
func NewKafkaProgramStateManager(ctx context.Context, config KafkaStateConfig) (*KafkaProgramStateManager, error) {
	return kafka.OpenStateManager(ctx, config)
}

// OpenKafkaExchange is [kafka.OpenExchange].
func OpenKafkaExchange(ctx context.Context, config KafkaStoresConfig) (*KafkaExchange, error) {
	return kafka.OpenExchange(ctx, config)
}

// Sighting is [audit.Sighting].
type Sighting = audit.Sighting

// FindUpdates is [audit.FindUpdates].
func FindUpdates(ctx context.Context, source sources.Source, client string, last int64, visit func(Sighting)) error {
	return audit.FindUpdates(ctx, source, client, last, visit)
}

// These are the names of package program.
type (
	FederatedContext       = program.FederatedContext
	NativeFederatedContext = program.NativeFederatedContext
	NativeValueReference   = program.NativeValueReference
)

// ErrNoFederatedContext is [program.ErrNoFederatedContext].
var ErrNoFederatedContext = program.ErrNoFederatedContext

// WithFederatedContext is [program.WithFederatedContext].
func WithFederatedContext(ctx context.Context, platform FederatedContext) context.Context {
	return program.WithFederatedContext(ctx, platform)
}

// CheckInFederatedContext is [program.CheckInFederatedContext].
func CheckInFederatedContext(ctx context.Context) error { return program.CheckInFederatedContext(ctx) }

// Invoke is [program.Invoke].
func Invoke(ctx context.Context, computation *federated.Computation, argument any) (any, error) {
	return program.Invoke(ctx, computation, argument)
}

// These are the types of package replay.
type (
	ReplayOptions = replay.Options
	ReplayedRound = replay.Round
	ReplayCost    = replay.Cost
	Selection     = replay.Selection
	Trial         = replay.Trial
	Comparison    = replay.Comparison
	Difference    = replay.Difference
)

// MismatchError reports a round that does not come out as the ledger says.
type MismatchError = rounds.MismatchError

// These are the errors of packages rounds and replay.
var (
	ErrUpdatesGone = rounds.ErrUpdatesGone
	ErrNewRelease  = replay.ErrNewRelease
)

// Replay is [replay.Run].
func Replay(ctx context.Context, config Config, options ReplayOptions) error {
	return replay.Run(ctx, config.ForReplay(), options)
}

// Record is [replay.Record].
func Record(ctx context.Context, config Config, selection Selection, w io.Writer) (first, last int64, err error) {
	return replay.Record(ctx, config.ForReplay(), selection, w)
}

// Rollback is [replay.Rollback].
func Rollback(ctx context.Context, config Config, to int64) (round int64, err error) {
	return replay.Rollback(ctx, config.ForReplay(), to)
}

// Recording is a [replay.Recording] that takes a whole Config.
type Recording struct{ opened *replay.Recording }

// OpenRecording is [replay.OpenRecording].
func OpenRecording(path string) (*Recording, error) {
	opened, err := replay.OpenRecording(path)
	if err != nil {
		return nil, err
	}
	return &Recording{opened}, nil
}

// Replay is [replay.Recording.Replay].
func (r *Recording) Replay(ctx context.Context, config Config, options ReplayOptions) error {
	return r.opened.Replay(ctx, config.ForReplay(), options)
}

// Close closes the file.
func (r *Recording) Close() error { return r.opened.Close() }
