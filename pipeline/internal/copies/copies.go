// Package copies keeps the records that have been read but have yet to count, so that
// retention cannot take them. A copy stands in for its record only once the source has
// lost that.
package copies

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

// Set is a process's view of a store of copies. Any goroutine may use it.
type Set struct {
	store  store.Copies
	logger *slog.Logger
	warned sync.Once

	// turn guards the rest. It is held through reads and writes, so a wait must be able to end.
	turn  chan struct{}
	index index
	// last is the pack that was read last, since its neighbours are usually wanted next.
	last *pack
}

// NewSet reads nothing until it is used.
func NewSet(copies store.Copies, logger *slog.Logger) *Set {
	return &Set{store: copies, logger: logger, turn: make(chan struct{}, 1)}
}

func (s *Set) inTurn(ctx context.Context, work func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// refresh indexes the packs that have been appended since the last call.
func (s *Set) refresh(ctx context.Context) error {
	defer s.index.sort()
	return s.store.Read(ctx, s.index.next, func(value []byte, next int64) error {
		s.index.add(decodePack(value), next)
		return nil
	})
}

var errFound = errors.New("found")

// load gives nil for a pack that has been deleted.
func (s *Set) load(ctx context.Context, at *place) (*pack, error) {
	if s.last != nil && s.last.place == *at {
		return s.last, nil
	}
	s.last = nil
	err := s.store.Read(ctx, at.from, func(value []byte, next int64) error {
		if next < at.next {
			return nil
		}
		if next == at.next {
			s.last = decodePack(value)
			s.last.place = *at
		}
		return errFound
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	return s.last, err
}

// read gives the copies from an offset on. If that offset has none, it gives the next
// that has, as the Next of an empty batch.
func (s *Set) read(ctx context.Context, partition sources.Partition, offset int64) (*sources.Batch, error) {
	if _, held := s.index.find(partition, offset); !held {
		if err := s.refresh(ctx); err != nil {
			return nil, err
		}
	}
	for {
		found, held := s.index.find(partition, offset)
		if !held {
			return &sources.Batch{Next: found.from}, nil
		}
		p, err := s.load(ctx, found.place)
		if err != nil {
			return nil, err
		}
		if p != nil {
			return p.batchAt(offset), nil
		}
		// An owner has moved the copies that it still needs, and deleted the rest.
		s.index = index{next: found.place.next}
		if err := s.refresh(ctx); err != nil {
			return nil, err
		}
	}
}

// lookUp is read, for which a store that refuses has no copies.
func (s *Set) lookUp(ctx context.Context, partition sources.Partition, offset int64) (batch *sources.Batch, err error) {
	err = s.inTurn(ctx, func() error {
		batch, err = s.read(ctx, partition, offset)
		return err
	})
	if err == nil || ctx.Err() != nil || errors.Is(err, sources.ErrUnavailable) {
		return batch, err
	}
	s.warned.Do(func() { s.logger.Warn("cannot read the copies of updates that retention has removed", "error", err) })
	return &sources.Batch{Next: none.from}, nil
}

// Holds reports whether a record has a copy. A nil Set has none.
func (s *Set) Holds(ctx context.Context, partition sources.Partition, offset int64) (bool, error) {
	if s == nil {
		return false, nil
	}
	batch, err := s.lookUp(ctx, partition, offset)
	return err == nil && len(batch.Records) > 0, err
}

// Behind gives a source that falls back on the copies. To a read of a record that has
// none, its partition seems to start at the next that has. A nil Set adds nothing.
func (s *Set) Behind(source sources.Source) sources.Source {
	if s == nil {
		return source
	}
	return backedSource{source, s}
}

type backedSource struct {
	sources.Source
	copies *Set
}

func (b backedSource) Read(ctx context.Context, request sources.Request) (*sources.Batch, error) {
	batch, err := b.Source.Read(ctx, request)
	outside, _ := errors.AsType[*sources.OutOfRangeError](err)
	if outside == nil || request.Offset >= outside.Bounds.Start {
		return batch, err
	}
	batch, err = b.copies.lookUp(ctx, request.Partition, request.Offset)
	if err != nil {
		return nil, err
	}
	if len(batch.Records) == 0 {
		gap := *outside
		gap.Bounds.Start = min(gap.Bounds.Start, batch.Next)
		return nil, &gap
	}
	batch.End = outside.Bounds.End
	return batch, nil
}
