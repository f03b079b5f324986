package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

// recut runs the real round logic on a ledger of its own, with the records'
// timestamps for a clock. So it cuts the same rounds each time.
type recut struct {
	owner    *owner
	finished bool
}

// newRecut starts from a history, or with nil from the start of the log.
func (r *replay) newRecut(ctx context.Context, base *environment, from *history) (*recut, error) {
	config := base.Config
	config.Stores, config.Outputs, config.UntilEnd, config.LastRound = Stores{Ledger: new(tailLedger)}, nil, true, 0
	config.Logger = slog.New(slog.DiscardHandler)
	if r.Trial.Rule != nil {
		config.Rule = r.Trial.Rule
	}
	if r.Trial.Rounds != nil {
		config.Rounds = *r.Trial.Rounds
	}
	if r.Trial.Model != nil {
		config.Model = r.Trial.Model
	}
	env, err := newEnvironment(config)
	if err != nil {
		return nil, err
	}
	env.byRecordTime, env.retrier = true, r.env.retrier
	o := newOwner(env, nil, &Summary{Rejected: map[schemas.Reason]int64{}})
	env.now = func() time.Time { return o.now }
	if from == nil {
		err = o.takeOver(ctx)
	} else {
		err = o.branch(ctx, from)
	}
	if err != nil {
		o.close()
		return nil, err
	}
	return &recut{owner: o}, nil
}

// branch opens rounds after a copy of a history, in the owner's empty ledger.
func (o *owner) branch(ctx context.Context, from *history) (err error) {
	branched := *from
	if branched.book, err = from.book.Save().Open(); err != nil {
		return err
	}
	anchor, err := from.Tip.Seal(&ledger.Entry{Kind: ledger.Claim}, o.writer, o.now)
	if err != nil {
		return err
	}
	branched.Tip.Hash, branched.Tip.Position = ledger.Hash(anchor), 0
	o.history, o.outputs = &branched, &outputs{env: o.env}
	if err := errors.Join(o.env.Ledger.Append(ctx, anchor), o.adoptSettings(branched.server)); err != nil {
		return err
	}
	bounds, err := o.env.log().Bounds(ctx)
	if err != nil {
		return err
	}
	return o.openRounds(ctx, bounds)
}

func (t *recut) close() { t.owner.close() }

func (t *recut) next(ctx context.Context, _ *ledger.Entry, _ server) (*history, transition, error) {
	o := t.owner
	step := transition{before: o.history.server, notes: newTreatments()}
	o.bench.notes = step.notes
	for round := o.history.Tip.Round; !t.finished && o.history.Tip.Round == round; {
		err := o.stepOrWait(ctx, ctx)
		if t.finished = errors.Is(err, errFinished); err != nil && !t.finished {
			return nil, step, err
		}
	}
	if t.finished {
		return nil, step, nil
	}
	step.after = o.history.server
	return o.history, step, nil
}

// tailLedger keeps only what one writer reads back: its last two entries.
type tailLedger struct {
	last [2][]byte
	end  int64
}

func (l *tailLedger) Append(_ context.Context, entry []byte) error {
	l.last[l.end%2] = entry
	l.end++
	return nil
}

func (l *tailLedger) Read(_ context.Context, from int64, visit func([]byte, int64) error) error {
	for position := max(from, l.end-2); position < l.end; position++ {
		if err := visit(l.last[position%2], position); err != nil {
			return err
		}
	}
	return nil
}
