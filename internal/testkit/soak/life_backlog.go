package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/internal/system/wait"
)

// backlog is what devices have sent to a pipeline, and its ledger has not settled.
type backlog struct {
	mutex   sync.Mutex
	records []sentRecord
	cursors map[int32]int64
	// released is the end of the newest window.
	released time.Time
	// admitted holds the positions that have counted in training.
	admitted map[position]bool
}

type sentRecord struct {
	position
	sent time.Time
	// inWindow is the time of a row that must count, and otherwise zero.
	inWindow time.Time
}

func newBacklog() *backlog {
	return &backlog{cursors: map[int32]int64{}, admitted: map[position]bool{}}
}

func (b *backlog) add(record sentRecord) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.records = append(b.records, record)
}

func (b *backlog) settle(e entry) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, cursor := range e.Resume.Cursors {
		b.cursors[cursor.Partition] = cursor.Offset
	}
	if e.Stats.WindowEnd.After(b.released) {
		b.released = e.Stats.WindowEnd
	}
	for _, at := range e.positions() {
		b.admitted[at] = true
	}
}

func (b *backlog) hasAdmitted(at position) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.admitted[at]
}

func (b *backlog) newestWindowEnd() time.Time {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.released
}

// age is that of the oldest record, or 0 if there is none.
func (b *backlog) age() time.Duration {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.records = slices.DeleteFunc(b.records, func(r sentRecord) bool {
		return r.Offset < b.cursors[r.Partition] && (r.inWindow.IsZero() || r.inWindow.Before(b.released))
	})
	if len(b.records) == 0 {
		return 0
	}
	return time.Since(b.records[0].sent)
}

func (j *job) followLedger(ctx context.Context) error {
	return j.eachEntry(ctx, true, j.backlog.settle)
}

func awaitSettled(ctx context.Context, j *job) error {
	return await(ctx, j.name+" has settled all that was sent", func() (bool, error) { return j.backlog.age() == 0, nil })
}

// suspension stops and starts the deletion of updates. The time between does not count
// towards the periods.
type suspension struct {
	mutex sync.Mutex
	// since is zero while retention is in force, which it has been from ended on.
	since, ended time.Time
	total        time.Duration
}

func (l *life) suspendRetention(ctx context.Context) error {
	s := &l.suspension
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if !s.since.IsZero() {
		return nil
	}
	s.since = time.Now()
	return l.broker.retain(ctx, time.Hour, l.beat)
}

func (l *life) resumeRetention(ctx context.Context) error {
	s := &l.suspension
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.since.IsZero() {
		return nil
	}
	s.total, s.since, s.ended = s.total+time.Since(s.since), time.Time{}, time.Now()
	return l.broker.retain(ctx, l.retention, l.beat)
}

// awaitNotice gives the pipelines time to learn that retention has fallen from an hour to
// seconds. Until then they save as seldom as an hour allows.
func (l *life) awaitNotice(ctx context.Context) error {
	s := &l.suspension
	s.mutex.Lock()
	ended := s.ended
	s.mutex.Unlock()
	return wait.For(ctx, time.Until(ended.Add(l.retention/2)))
}

// awaitWholePeriod waits until the rounds of the last suspension are gone. The pipelines
// spaced those rounds' checkpoints for a retention of an hour.
func (l *life) awaitWholePeriod(ctx context.Context) error {
	return await(ctx, "retention has been in force for a whole period", func() (bool, error) {
		if l.backlogAge() < l.retention/4 {
			if err := l.resumeRetention(ctx); err != nil {
				return false, err
			}
		}
		s := &l.suspension
		s.mutex.Lock()
		defer s.mutex.Unlock()
		return s.since.IsZero() && time.Since(s.ended) > l.retention+2*l.beat, nil
	})
}

func (l *life) backlogAge() time.Duration {
	return max(l.training.backlog.age(), l.windows.backlog.age())
}

func (s *suspension) soFar() time.Duration {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.total
}

// guardBacklog suspends retention for the rest of an event in which a pipeline falls far
// behind. On a busy machine a start can outlast retention, and no pipeline can count
// updates that are deleted before it is there to read them.
func (l *life) guardBacklog(ctx context.Context) error {
	for {
		if l.backlogAge() > l.retention*2/5 {
			if err := l.suspendRetention(ctx); err != nil {
				return err
			}
		}
		if err := wait.For(ctx, l.beat/10); err != nil {
			return err
		}
	}
}
