package replay

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/recording"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/store"
)

// Recording is a file that Record wrote.
type Recording struct {
	file   *recording.Reader
	ledger store.MemoryLedger
	// last is the entry of the last round.
	last *ledger.Entry
}

// OpenRecording opens a file, which must be closed.
func OpenRecording(path string) (*Recording, error) {
	file, err := recording.Open(path)
	if err != nil {
		return nil, err
	}
	r := &Recording{file: file}
	err = file.Entries(func(data []byte) error {
		entry, err := ledger.Decode(data)
		if err != nil {
			return err
		}
		if entry.Kind == ledger.Round {
			r.last = entry
		}
		return r.ledger.Append(context.Background(), data)
	})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

// Close closes the file.
func (r *Recording) Close() error { return r.file.Close() }

// Replay is Run, with the recording in place of the config's
// source and stores. A zero Config serves, unless the rule was a custom one.
func (r *Recording) Replay(ctx context.Context, config Config, options Options) error {
	env, err := r.env(config, options.Selection)
	if err != nil {
		return err
	}
	return runAfter(ctx, env, options, &r.file.Manifest)
}

func (r *Recording) env(config Config, selection Selection) (*setup.Env, error) {
	if first, last := r.file.First, r.file.Last; (selection.From > 0 && selection.From < first) || selection.From > last {
		return nil, fmt.Errorf("the recording holds %s, not round %d", plural.Range(first, last, "round"), selection.From)
	}
	config.Source, config.Ledger, config.Checkpoints = r.file, &r.ledger, []store.ProgramStateManager{recordedState{r.file}}
	config.Answers = recording.Answers{Reader: r.file}
	env, err := config.env(r.last)
	if err != nil {
		return nil, err
	}
	env.Converted, env.Columns = r.file.Converted, r.file.Columns
	return env, nil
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
