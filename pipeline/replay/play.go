package replay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/played"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/sources"
)

// PlayOptions says which records to send where.
type PlayOptions struct {
	// Selection chooses the records that some rounds read, and with no end all later ones too.
	// If no round closed within its times, they are held against the records' timestamps.
	Selection
	Cluster cluster.Config
	// Topic is created if it is missing. While it is empty, it is set to keep the records' own timestamps.
	Topic string
	// Speed is a multiple of real time. Zero is as fast as possible.
	Speed float64
	// OnProgress, unless nil, is told of each batch that has been sent.
	OnProgress func(Played)
}

// Played is how far a play has got.
type Played struct {
	Records int64 `json:"records"`
	Bytes   int64 `json:"bytes"`
	// Total is the number of selected offsets, some of which may hold no record.
	Total int64 `json:"-"`
	// Skipped counts the records that could not be unpacked, which production rejected.
	Skipped int64 `json:"skipped"`
	// First and Last are the selected rounds, or 0 if records were not selected by rounds.
	First int64 `json:"first,omitempty"`
	Last  int64 `json:"last,omitempty"`
	// SameWindows is set if a pipeline with the same settings will release production's windows from the topic.
	SameWindows bool `json:"same_windows"`
	// Partial counts the sliding windows that it will release before those, which lack their earlier rows.
	Partial int `json:"partial,omitempty"`
}

// Play sends a pipeline's records to another topic, with their keys, headers, timestamps, partitions
// and order. The partitions of several topics follow each other. For windows it also writes to
// the topic "<Topic>.played" which rows counted, and when each window closed.
//
// It refuses the topics of the config's source, reports and ledger under any address of their cluster,
// and on any cluster one that has the name of one of the source's and holds records.
func Play(ctx context.Context, config Config, options PlayOptions) (Played, error) {
	env, err := config.open(ctx)
	if err != nil {
		return Played{}, err
	}
	span, err := locateInReach(ctx, env, options.Selection)
	if err != nil {
		return Played{}, err
	}
	return play(ctx, env, span, options, options.To == 0 && options.Until.IsZero())
}

// Play is the function Play, with the recording in place of the config's source and stores.
func (r *Recording) Play(ctx context.Context, config Config, options PlayOptions) (Played, error) {
	env, err := r.env(config, options.Selection)
	if err != nil {
		return Played{}, err
	}
	refolder := history.Refolder{Env: env}
	defer refolder.Close()
	beginning, err := refolder.Rebuild(ctx, r.file.First-1)
	if err != nil {
		return Played{}, err
	}
	span, err := locate(ctx, env, beginning.Tip, options.Selection)
	if err == nil {
		err = span.check()
	}
	if err != nil {
		return Played{}, err
	}
	return play(ctx, env, span, options, false)
}

func play(ctx context.Context, env *setup.Env, span span, options PlayOptions, toEnd bool) (Played, error) {
	if !(options.Speed >= 0) || math.IsInf(options.Speed, 0) {
		return Played{}, fmt.Errorf("a speed cannot be %v", options.Speed)
	}
	if setup.IsSecure(env.Rule) {
		return Played{}, errors.New("masked updates cannot be played, since the helper unmasks each only once; `streamer replay` computes their rounds again")
	}
	if err := checkNotOwn(ctx, env, options); err != nil {
		return Played{}, err
	}
	held, err := env.Log().Bounds(ctx)
	if err != nil {
		return Played{}, err
	}
	p := &player{env: env, options: options, toEnd: toEnd, played: Played{First: span.first, Last: span.last}}
	switch byRound := options.From > 0 || options.To > 0; {
	case span.first > 0:
		err = p.selectRounds(ctx, span, held)
	case byRound && span.tip.Round == 0:
		err = errors.New("the ledger has no rounds, so select records by their time")
	case byRound:
		err = span.check()
	default:
		err = p.selectTimes(ctx, held)
	}
	if err != nil {
		return Played{}, err
	}
	for _, bounds := range p.wanted {
		p.played.Total += bounds.End - bounds.Start
	}
	if p.played.Total == 0 {
		return Played{}, errors.New("no record is selected")
	}
	if p.target, err = openTarget(ctx, options, slices.SortedFunc(maps.Keys(held), sources.Partition.Compare), env.Logger); err != nil {
		return Played{}, err
	}
	err = p.send(ctx)
	return p.played, errors.Join(err, p.target.client.Close())
}

func (p *player) selectRounds(ctx context.Context, span span, held map[sources.Partition]sources.Bounds) error {
	refolder := history.Refolder{Env: p.env}
	defer refolder.Close()
	start, err := refolder.Rebuild(ctx, span.first-1)
	if err != nil {
		return suggestLaterStart(ctx, p.env, err, span.first)
	}
	p.wanted = span.records(start, held)
	for partition, bounds := range held {
		if p.toEnd {
			p.wanted[partition] = sources.Bounds{Start: max(bounds.Start, p.wanted[partition].Start), End: bounds.End}
		}
	}
	if span.windows != nil {
		p.script = played.NewWriter(start.Book, start.Roster.Blocked)
		p.played.Partial = p.script.Leading()
	}
	err = p.env.Chain().Follow(ctx, start.Tip, func(entry *ledger.Entry, _ ledger.Tip) error {
		switch {
		case entry.Round > span.last:
			return ledger.ErrStop
		case lacksUpdates(entry, held):
			return suggestLaterStart(ctx, p.env, fmt.Errorf("round %d cannot be played: %w", entry.Round, rounds.ErrUpdatesGone), entry.Round)
		case p.script != nil:
			p.script.AddEntry(entry, windowIn(entry.Stats).period())
		}
		return nil
	})
	if err != nil || p.script == nil {
		return err
	}
	past := &replay{env: p.env, span: span, production: start}
	shown, err := past.readRefusals(ctx)
	if err != nil || !shown.exist() {
		return err
	}
	return past.eachRefused(ctx, patient, p.script.AddRefused)
}

func (p *player) selectTimes(ctx context.Context, held map[sources.Partition]sources.Bounds) error {
	if _, seeks := p.env.Source.(sources.Seeker); !seeks && (!p.options.Since.IsZero() || !p.options.Until.IsZero()) {
		return errors.New("no round closed in that time, and this source does not find records by their timestamps")
	}
	starts, err := sources.Start{Time: p.options.Since}.Offsets(ctx, p.env.Source)
	if err != nil {
		return err
	}
	after := sources.Start{Latest: true}
	if !p.options.Until.IsZero() {
		after = sources.Start{Time: p.options.Until.Add(time.Millisecond)}
	}
	ends, err := after.Offsets(ctx, p.env.Source)
	p.wanted = map[sources.Partition]sources.Bounds{}
	for partition := range held {
		p.wanted[partition] = sources.Bounds{Start: starts[partition], End: max(starts[partition], ends[partition])}
	}
	return err
}
