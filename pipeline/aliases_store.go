package pipeline

import (
	"context"

	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/file"
	"github.com/fedstreamer/streamer/pipeline/store/kafka"
)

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
