package pipeline

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/pipeline/internal/recording"
)

// Recording is a file that Record wrote.
type Recording struct {
	file   *recording.Reader
	ledger MemoryLedger
}

// OpenRecording opens a file, which must be closed.
func OpenRecording(path string) (*Recording, error) {
	file, err := recording.Open(path)
	if err != nil {
		return nil, err
	}
	r := &Recording{file: file}
	if err := file.Entries(func(entry []byte) error { return r.ledger.Append(context.Background(), entry) }); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

// Close closes the file.
func (r *Recording) Close() error { return r.file.Close() }

// Replay is the package's Replay, with the recording in place of the config's
// source and stores. A zero Config serves, unless the rule was a custom one.
func (r *Recording) Replay(ctx context.Context, config Config, options ReplayOptions) error {
	config.Source, config.Stores = r.file, Stores{Ledger: &r.ledger, Checkpoints: []ProgramStateManager{recordedState{r.file}}}
	if config.Rounds == (Rounds{}) {
		config.Rounds.Goal = 1
	}
	if first, last := r.file.First, r.file.Last; (options.From > 0 && options.From < first) || options.From > last {
		return fmt.Errorf("the recording holds rounds %d to %d, not round %d", first, last, options.From)
	}
	return replayAfter(ctx, config, options, r.file.First-1)
}

// recordedState is a recording's one checkpoint.
type recordedState struct{ file *recording.Reader }

func (s recordedState) Versions(context.Context) ([]int64, error) {
	return []int64{s.file.First - 1}, nil
}

func (s recordedState) Load(context.Context, int64) (any, error) { return s.file.Checkpoint() }

var errReadOnly = errors.New("opened for reading only")

func (recordedState) Save(context.Context, any, int64) error { return errReadOnly }

func (recordedState) Remove(context.Context, int64) error { return errReadOnly }
