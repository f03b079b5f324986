package audit

import (
	"context"
	"errors"
	"sort"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/store"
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
	// read and forgotten are the cursors after the newest round, and after the
	// last one that is not remembered.
	read, forgotten []ledger.Cursor
}

type round struct {
	number    int64
	abandoned bool
	admitted  map[sources.Partition][]ledger.Run
	cursors   []ledger.Cursor
}

func (r *roundIndex) refresh(ctx context.Context) error {
	unread, err := r.log.Tail(ctx, r.end, r.keep)
	if err != nil {
		return err
	}
	if r.tip.Empty() || unread.End < r.end || unread.Start > r.end {
		if err := r.skipToRecent(ctx); err != nil {
			return err
		}
	}
	if unread.End == r.end {
		return nil
	}
	err = ledger.Log{Store: r.log}.TryFollow(ctx, r.tip, func(entry *ledger.Entry, tip ledger.Tip) error {
		r.tip = tip
		if entry.Kind == ledger.Round {
			r.add(entry)
		}
		return nil
	})
	if err == nil {
		r.end = unread.End
	} else if errors.Is(err, ledger.ErrForeign) {
		// The topic may have been replaced, so the next reading starts afresh.
		r.tip = ledger.Tip{}
	}
	return err
}

// skipToRecent starts afresh at a round near the ledger's end, or else at its start.
func (r *roundIndex) skipToRecent(ctx context.Context) error {
	*r = roundIndex{log: r.log, keep: r.keep}
	searched := int64(-1)
	for count := r.keep + 1; r.tip.Empty(); count *= 2 {
		recent, err := r.log.Tail(ctx, 0, count)
		if err != nil || recent.Start == 0 || recent.Start == searched {
			return err
		}
		searched = recent.Start
		r.tip, r.read, err = ledger.Log{Store: r.log}.FindRound(ctx, recent.Start)
		if err != nil {
			return err
		}
	}
	r.forgotten = r.read
	return nil
}

func (r *roundIndex) add(entry *ledger.Entry) {
	if len(entry.Resume.Cursors) > 0 {
		r.read = entry.Resume.Cursors
	}
	added := round{number: entry.Round, abandoned: entry.Cause == ledger.Abandoned, admitted: map[sources.Partition][]ledger.Run{}, cursors: r.read}
	for _, admitted := range entry.Admitted {
		runs := append(added.admitted[admitted.Partition], admitted.Runs...)
		sort.SliceStable(runs, func(i, j int) bool { return runs[i].Offset < runs[j].Offset })
		added.admitted[admitted.Partition] = runs
		r.runs += len(admitted.Runs)
	}
	r.rounds = append(r.rounds, added)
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

func (r *roundIndex) mayHaveForgotten(at Position) bool {
	for _, cursor := range r.forgotten {
		if cursor.Partition == at.Partition {
			return at.Offset < cursor.Offset || (at.Offset == cursor.Offset && at.Row < cursor.Row)
		}
	}
	return false
}
