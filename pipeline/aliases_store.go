package pipeline

import "github.com/fedstreamer/streamer/pipeline/store"

// These are the names of package store.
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
)

// Errors of a ProgramStateManager.
var (
	ErrProgramStateExists   = store.ErrProgramStateExists
	ErrProgramStateNotFound = store.ErrProgramStateNotFound
	ErrProgramStateDamaged  = store.ErrProgramStateDamaged
)
