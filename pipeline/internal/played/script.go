package played

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"sort"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/sources"
)

// Script is the steps that a term has read.
type Script struct {
	env *setup.Env
	log feed.Log
	// next is the offset of the first unread step.
	next int64

	// play is nil unless the steps apply.
	play  *Play
	parts map[int32]*Part
	// pending has the steps that release windows or end the play, and whose records are not all read.
	pending []pendingStep
	// over is set once windows close by the pipeline's own rules again.
	over bool
}

type pendingStep struct {
	ends     map[int32]int64
	releases []Release
	last     bool
}

// Find gives the script beside a pipeline's source, or nil if there is none.
func Find(ctx context.Context, env *setup.Env) (*Script, error) {
	records, ok := kafka.AccessOf(env.Source)
	if !ok || len(records.Topics) != 1 {
		return nil, nil
	}
	var found bool
	err := env.Retry(ctx, "look for a play", func() (err error) {
		found, err = records.Client.WasPlayed(ctx, records.Topics[0])
		return err
	})
	if !found {
		return nil, err
	}
	steps := records.Beside(kafka.PlayedTopic(records.Topics[0])).(sources.Source)
	s := &Script{env: env, log: feed.Log{Input: feed.Direct{Source: steps}, Retrier: env.Retrier}}
	return s, s.Read(ctx)
}

// Read takes in the new steps.
func (s *Script) Read(ctx context.Context) error {
	bounds, err := s.log.Bounds(ctx)
	if err != nil {
		return err
	}
	for partition, held := range bounds {
		if partition.Index != 0 {
			continue
		}
		unread := sources.Bounds{Start: max(s.next, held.Start), End: held.End}
		s.next = held.End
		return s.log.Each(ctx, partition, unread, func(record *sources.Record) error {
			var step Step
			if json.Unmarshal(record.Value, &step) != nil || step.Version < 1 || step.Version > Version {
				return fmt.Errorf("offset %d of %s is not from this Streamer's `play`: upgrade Streamer, or delete that topic", record.Offset, partition)
			}
			s.add(step)
			return nil
		})
	}
	return nil
}

func (s *Script) add(step Step) {
	if step.Play != nil {
		s.begin(step.Play)
	}
	if s.play == nil {
		return
	}
	for _, part := range step.Parts {
		if known := s.parts[part.Partition]; known != nil {
			part.Counted = append(known.Counted, part.Counted...)
		}
		s.parts[part.Partition] = &part
	}
	if step.Releases == nil && !step.Last {
		return
	}
	pending := pendingStep{ends: map[int32]int64{}, releases: step.Releases, last: step.Last}
	for index, part := range s.parts {
		pending.ends[index] = part.End
	}
	s.pending = append(s.pending, pending)
}

func (s *Script) begin(play *Play) {
	s.play, s.parts, s.pending, s.over = nil, map[int32]*Part{}, nil, false
	switch {
	case play.Rounds == nil:
	case bytes.Equal(play.Rounds, setup.JSON(s.env.Rounds)) && bytes.Equal(play.Columns, setup.JSON(s.env.Columns)):
		s.env.Logger.Info("the topic is played from another pipeline, so its windows close as they did there")
		s.play = play
	default:
		s.env.Logger.Warn("the topic is played from a pipeline with other rounds or source.columns, so other rows may be late here")
	}
}

// Reach is told of each record before it is judged. One that no step describes ends the play.
func (s *Script) Reach(ctx context.Context, partition int32, offset int64, brokerTime bool) error {
	if brokerTime {
		// A play keeps its records' timestamps, so these steps were for an earlier topic of this name.
		s.play, s.over = nil, true
	}
	if s.over || s.describes(partition, offset) {
		return nil
	}
	err := s.Read(ctx)
	s.over = !s.describes(partition, offset)
	return err
}

// Resume is told where an earlier term had got to.
func (s *Script) Resume(ctx context.Context, cursors []ledger.Cursor) error {
	log := s.env.Log()
	held, err := log.Bounds(ctx)
	if err != nil {
		return err
	}
	for _, cursor := range cursors {
		if cursor.Offset == 0 {
			continue
		}
		brokerTime, err := log.HasBrokerTime(ctx, cursor.Partition, held[cursor.Partition])
		if err == nil {
			err = s.Reach(ctx, cursor.Index, cursor.Offset-1, brokerTime)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Script) describes(partition int32, offset int64) bool {
	part := s.parts[partition]
	return s.play != nil && part != nil && offset < part.End
}

// Holds reports whether windows close only when the steps say so.
func (s *Script) Holds() bool { return s.play != nil && !s.over }

// Next takes production's next release, or gives nil until the records before it have been read.
func (s *Script) Next(readers []*feed.Reader) *Release {
	for s.Holds() && len(s.pending) > 0 && s.pending[0].isRead(readers) {
		step := &s.pending[0]
		if len(step.releases) > 0 {
			order := &step.releases[0]
			step.releases = step.releases[1:]
			return order
		}
		s.over, s.pending = step.last, s.pending[1:]
	}
	return nil
}

func (p pendingStep) isRead(readers []*feed.Reader) bool {
	reached := 0
	for _, reader := range readers {
		end, has := p.ends[reader.Partition.Index]
		if next, _, _, _ := reader.Progress(); has && next >= end {
			reached++
		}
	}
	return reached == len(p.ends)
}

// Counted gives the end of the rows from a position on that production counted, which is
// that position's own row if it did not. The play is nil if no step describes the record.
func (s *Script) Counted(at *ledger.Position) (end int, play *Play) {
	index := at.Partition.Value().Index
	if !s.describes(index, at.Offset) {
		return 0, nil
	}
	all := s.parts[index].Counted
	i := sort.Search(len(all), func(i int) bool { return all[i].Offset+all[i].Records > at.Offset })
	if i == len(all) || all[i].Offset > at.Offset {
		return at.Row, s.play
	}
	rows := all[i].Rows
	j := sort.Search(len(rows), func(j int) bool { return rows[j][1] > at.Row })
	if j == len(rows) || rows[j][0] > at.Row {
		return at.Row, s.play
	}
	return rows[j][1], s.play
}
