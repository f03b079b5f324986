// Package file keeps a pipeline's ledger, checkpoints and rejections in files.
package file

import (
	"fmt"
	"path/filepath"

	"github.com/fedstreamer/streamer/pipeline/internal/linefile"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/pipeline/store/internal/shared"
)

// Config says where a pipeline with no broker keeps its records.
type Config struct {
	// Dir must exist. It gets the files "ledger" and "rejects.jsonl".
	Dir string
	// ReadOnly creates and writes nothing. A missing ledger reads as empty, and
	// the stores have no Rejects.
	ReadOnly bool
	// Origin, unless nil, words where a rejected row came from, for the member
	// "origin" of its line.
	Origin func(offset int64, row int) string
}

// Stores are a Ledger and Rejects in files. They need no closing.
type Stores struct {
	store.Stores
	// RejectsPath is the JSON Lines file of rejections.
	RejectsPath string
}

// Open creates the ledger if it is missing. Each write is synced, and
// one that a crash tore is dropped. Other processes may use the ledger too.
func Open(config Config) (*Stores, error) {
	ledger := &linefile.Ledger{Path: filepath.Join(config.Dir, linefile.LedgerName)}
	stores := &Stores{Stores: store.Stores{Ledger: ledger}, RejectsPath: filepath.Join(config.Dir, linefile.RejectsName)}
	if config.ReadOnly {
		stores.Ledger = shared.ReadOnlyLedger{Ledger: ledger, Name: ledger.Path}
		return stores, nil
	}
	stores.Rejects = rejectsFile{path: stores.RejectsPath, origin: config.Origin}
	if err := ledger.Create(); err != nil {
		return nil, fmt.Errorf("creating the ledger: %w", err)
	}
	return stores, nil
}
