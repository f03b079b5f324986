package leader

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/sources"
)

// answerVersion is that of a stored answer: its heading as a line of JSON, and then the masks.
const answerVersion = 1

type heading struct {
	Version int    `json:"version"`
	Batch   []byte `json:"batch"`
	// Earliest has each partition's lowest offset in the round. Without those updates the answer is of no use.
	Earliest []ledger.Cursor `json:"earliest"`
}

func split(value []byte) (h heading, masks []byte) {
	line, masks, _ := bytes.Cut(value, []byte("\n"))
	if json.Unmarshal(line, &h) != nil || h.Version != answerVersion {
		return heading{}, nil
	}
	return h, masks
}

// Store keeps a round's answer, which lies after a position, and says where it is.
func Store(ctx context.Context, env *setup.Env, entry *ledger.Entry, masks []byte, from int64) (*ledger.Answer, error) {
	h := heading{Version: answerVersion, Batch: entry.Masking.Batch}
	for _, admitted := range entry.Admitted {
		h.Earliest = append(h.Earliest, ledger.Cursor{Partition: admitted.Partition, Offset: admitted.Earliest()})
	}
	value := slices.Concat(setup.JSON(h), []byte("\n"), masks)
	if err := env.Retry(ctx, "store the helper's answer", func() error { return env.Answers.Append(ctx, value) }); err != nil {
		return nil, err
	}
	return Locate(ctx, env, h.Batch, from)
}

// Locate says where a batch's answer is, if that is stored after a position. Otherwise it gives feed.ErrGone.
func Locate(ctx context.Context, env *setup.Env, batch []byte, from int64) (*ledger.Answer, error) {
	_, end, err := find(ctx, env, batch, from)
	if errors.Is(err, errNotStored) && from > 0 {
		// The store may have been made anew.
		from = 0
		_, end, err = find(ctx, env, batch, from)
	}
	if err != nil {
		return nil, err
	}
	return &ledger.Answer{From: from, End: end}, nil
}

// Stored gives a round's answer as the store has it, or nil if the round had none.
func Stored(ctx context.Context, env *setup.Env, entry *ledger.Entry) (value []byte, err error) {
	if entry.Masking == nil || entry.Masking.Answer == nil {
		return nil, nil
	}
	if env.Answers == nil {
		return nil, errors.New("it was secure, so computing it again needs the store Answers")
	}
	value, _, err = find(ctx, env, entry.Masking.Batch, entry.Masking.Answer.From)
	return value, err
}

// MasksIn gives those of a stored answer, or nil for none.
func MasksIn(value []byte) []byte {
	_, masks := split(value)
	return masks
}

var (
	errFound     = errors.New("found")
	errNotStored = fmt.Errorf("the helper's answer is no longer in the store of answers: %w", feed.ErrGone)
)

func find(ctx context.Context, env *setup.Env, batch []byte, from int64) (found []byte, end int64, err error) {
	err = env.Retry(ctx, "read the helper's answers", func() error {
		return env.Answers.Read(ctx, from, func(value []byte, next int64) error {
			if h, _ := split(value); !bytes.Equal(h.Batch, batch) {
				return nil
			}
			found, end = bytes.Clone(value), next
			return errFound
		})
	})
	switch {
	case errors.Is(err, errFound):
		return found, end, nil
	case err == nil, errors.As(err, new(*sources.OutOfRangeError)):
		return nil, 0, errNotStored
	default:
		return nil, 0, err
	}
}

// Prune deletes the oldest answers, for as long as retention has removed updates of their rounds.
// It leaves those from a position on, which may be for a round that is still to be committed.
func Prune(ctx context.Context, env *setup.Env, before int64) error {
	bounds, err := env.Source.Bounds(ctx)
	if err != nil {
		return err
	}
	isGone := func(earliest ledger.Cursor) bool {
		held, isRead := bounds[earliest.Partition]
		return !isRead || earliest.Offset < held.Start
	}
	var needless int64
	err = env.Answers.Read(ctx, 0, func(value []byte, next int64) error {
		h, _ := split(value)
		if next > before || !slices.ContainsFunc(h.Earliest, isGone) {
			return errFound
		}
		needless = next
		return nil
	})
	switch {
	case err != nil && !errors.Is(err, errFound):
		return err
	case needless == 0:
		return nil
	default:
		return env.Answers.DeleteBefore(ctx, needless)
	}
}
