package audit

import (
	"context"
	"errors"
	"sort"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// maxRuns bounds the remembered positions to 32 MB, however large rounds are.
const maxRuns = 1 << 20

// roundIndex follows the newest rounds of a ledger.
type roundIndex struct {
	log interface {
		store.Ledger
		tailer
	}
	keep int

	tip ledger.Tip
	// end is where the ledger ended at the last reading.
	end    int64
	rounds []round
	runs   int
	// full is set once there is no room for an older round.
	full bool
	// read and forgotten are the cursors after the newest entry, and after the
	// last round that is not remembered.
	read, forgotten []ledger.Cursor
	// started has the cursors that source.start gave, if the entry with those is remembered.
	started []ledger.Cursor
	// variables is the model's, as of the newest round or the origin.
	variables []schemas.Spec
}

type round struct {
	number    int64
	abandoned bool
	masked    bool
	admitted  map[sources.Partition][]ledger.Run
	cursors   []ledger.Cursor
}

func (r *roundIndex) refresh(ctx context.Context) error {
	unread, err := r.log.Tail(ctx, r.end, r.keep)
	if err != nil {
		return err
	}
	switch {
	case r.tip.Empty() || unread.End < r.end || unread.Start > r.end:
		err = r.startAfresh(ctx)
	case unread.End > r.end:
		err = r.follow(ctx)
	}
	if err == nil {
		r.end = unread.End
	} else if errors.Is(err, ledger.ErrForeign) {
		// The topic may have been replaced, so the next reading starts afresh.
		r.tip = ledger.Tip{}
	}
	return err
}

func (r *roundIndex) follow(ctx context.Context) error {
	return ledger.Log{Store: r.log}.TryFollow(ctx, r.tip, func(entry *ledger.Entry, tip ledger.Tip) error {
		r.tip = tip
		if len(entry.Resume.Cursors) > 0 {
			r.read = entry.Resume.Cursors
		}
		if entry.Kind == ledger.Origin || (entry.Kind == ledger.Claim && entry.Resume.Cursors != nil) {
			r.noteStart(entry)
		}
		if entry.Kind == ledger.Round || entry.Kind == ledger.Origin {
			r.variables = entry.Schema
		}
		if entry.Kind == ledger.Round {
			r.add(entry)
		}
		return nil
	})
}

func (r *roundIndex) noteStart(entry *ledger.Entry) {
	r.started = nil
	if entry.Start != "" {
		r.started = entry.Resume.Cursors
	}
}

// startAfresh reads from ever further back until it has all the rounds that it can
// keep, since any number of other entries may lie between them.
func (r *roundIndex) startAfresh(ctx context.Context) error {
	searched := int64(-1)
	for count := r.keep + r.keep/8 + 2; ; count *= 2 {
		*r = roundIndex{log: r.log, keep: r.keep}
		recent, err := r.log.Tail(ctx, 0, count)
		if err != nil || recent.End == 0 {
			return err
		}
		if recent.Start == 0 || recent.Start == searched {
			return r.follow(ctx)
		}
		searched = recent.Start
		if r.tip, r.read, err = (ledger.Log{Store: r.log}).FindRound(ctx, recent.Start); err != nil {
			return err
		}
		if r.tip.Empty() {
			continue
		}
		r.forgotten = r.read
		if err := r.follow(ctx); err != nil || r.full {
			return err
		}
	}
}

func (r *roundIndex) add(entry *ledger.Entry) {
	added := round{number: entry.Round, abandoned: entry.Cause == ledger.Abandoned, masked: entry.StaysMasked(), admitted: map[sources.Partition][]ledger.Run{}, cursors: r.read}
	for _, admitted := range entry.Admitted {
		runs := append(added.admitted[admitted.Partition], admitted.Runs...)
		sort.SliceStable(runs, func(i, j int) bool { return runs[i].Offset < runs[j].Offset })
		added.admitted[admitted.Partition] = runs
		r.runs += len(admitted.Runs)
	}
	r.rounds = append(r.rounds, added)
	r.full = r.full || len(r.rounds) >= r.keep || r.runs > maxRuns
	for len(r.rounds) > r.keep || (r.runs > maxRuns && len(r.rounds) > 1) {
		for _, runs := range r.rounds[0].admitted {
			r.runs -= len(runs)
		}
		r.forgotten, r.rounds[0] = r.rounds[0].cursors, round{}
		r.rounds = r.rounds[1:]
	}
}

func (r *roundIndex) find(at Position) (Fate, bool) {
	for i := len(r.rounds) - 1; i >= 0; i-- {
		switch round := &r.rounds[i]; {
		case !holds(round.admitted[at.Partition], at):
		case round.abandoned:
			return Fate{Status: Rejected, Round: round.number, Reason: ReasonAbandoned, Detail: "its round closed with too few clients"}, true
		case round.masked:
			return Fate{Status: Rejected, Round: round.number, Reason: ReasonMasked, Detail: "its round was skipped, since the helper did not give the masks"}, true
		default:
			return Fate{Status: Counted, Round: round.number}, true
		}
	}
	return Fate{}, false
}

func holds(runs []ledger.Run, at Position) bool {
	first := sort.Search(len(runs), func(i int) bool { return runs[i].Offset+runs[i].Records > at.Offset })
	for _, run := range runs[first:] {
		if run.Offset > at.Offset {
			break
		}
		if at.Row >= run.Row && at.Row < run.Row+run.Rows {
			return true
		}
	}
	return false
}

func isBefore(at Position, cursors []ledger.Cursor) bool {
	for _, cursor := range cursors {
		if cursor.Partition == at.Partition {
			return at.Offset < cursor.Offset || (at.Offset == cursor.Offset && at.Row < cursor.Row)
		}
	}
	return false
}
