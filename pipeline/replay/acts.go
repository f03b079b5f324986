package replay

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/roster"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// largeAct is the size from which an entry takes so long to append that a busy owner's
// would keep coming first.
const largeAct = 64 << 10

// intentPatience is how long an act waits for a secure round's second entry. Coming before that
// costs the round, if the helper has answered it.
const intentPatience = 5 * time.Second

// appendAct tries until an operator's entry comes between two of the owner's. Before each
// try it follows the entries after the tip, and has the act made ready for the newest.
func appendAct(ctx context.Context, env *setup.Env, tip ledger.Tip, act *ledger.Entry, follow func(*ledger.Entry), ready func(ledger.Tip) error) (round int64, err error) {
	// intended is when an intent that is still open was read.
	var intended time.Time
	for next := act; ; {
		err := env.Chain().Follow(ctx, tip, func(newer *ledger.Entry, after ledger.Tip) error {
			tip, intended = after, time.Time{}
			if newer.Kind == ledger.Intent {
				intended = env.Now()
			}
			follow(newer)
			return nil
		})
		if err == nil && env.Now().Sub(intended) < intentPatience {
			if err := env.Retrier.Sleep(ctx, intentPatience/100); err != nil {
				return 0, err
			}
			continue
		}
		// Making a reshape ready folds the newest rounds, which would keep its notice from coming first.
		if err == nil && (next == act || act.Reshaped == nil) {
			err = ready(tip)
		}
		if err != nil {
			return 0, err
		}
		committed, err := env.Chain().Propose(ctx, tip, next, rand.Text(), env.Now())
		_, lost := errors.AsType[*ledger.SupersededError](err)
		switch {
		case lost && isSlow(act):
			next = &ledger.Entry{Kind: ledger.Notice}
		case lost:
		case err != nil || next == act:
			return committed.Round, err
		default:
			next = act
		}
	}
}

// isSlow reports whether an act needs the owner to wait for it.
func isSlow(act *ledger.Entry) bool {
	return act.Reshaped != nil || (act.Restored != nil && len(act.Restored.State) > largeAct) || (act.Promoted != nil && len(act.Promoted.Server) > largeAct)
}

// Block has a client's updates and reports rejected from now on, with those that wait or
// are in the open round. It reports whether the client was not blocked already. It only
// appends to the ledger: a running owner obeys before it commits anything more.
func Block(ctx context.Context, config Config, client string) (changed bool, err error) {
	return setBlocked(ctx, config, client, ledger.Block)
}

// Unblock ends a Block for what the client sends from now on, and reports whether there was one.
func Unblock(ctx context.Context, config Config, client string) (changed bool, err error) {
	return setBlocked(ctx, config, client, ledger.Unblock)
}

var (
	errNoChange = errors.New("nothing to change")
	errNeverRun = errors.New("the pipeline has never run, so it has no ledger")
)

func setBlocked(ctx context.Context, config Config, client string, kind ledger.Kind) (changed bool, err error) {
	if client == "" || len(client) > schemas.MaxIDLength {
		return false, fmt.Errorf("a client's id has 1 to %d bytes", schemas.MaxIDLength)
	}
	env, err := config.open(ctx)
	if err != nil {
		return false, err
	}
	act, blocked := &ledger.Entry{Kind: kind, Direction: ledger.Direction{Client: ledger.Client(client)}}, false
	_, err = appendAct(ctx, env, ledger.Tip{}, act, func(entry *ledger.Entry) {
		if entry.Client == act.Client {
			blocked = entry.Kind == ledger.Block
		}
	}, func(tip ledger.Tip) (err error) {
		if tip.Empty() {
			return errNeverRun
		}
		if blocked == (kind == ledger.Block) {
			return errNoChange
		}
		// A window's rows are judged only when it closes, so none that is open has had one rejected.
		if blocked && act.From == nil && env.Rounds.Mode != rounds.Window {
			act.From, err = logEnds(ctx, env)
		}
		return err
	})
	if errors.Is(err, errNoChange) {
		return false, nil
	}
	return err == nil, err
}

// logEnds gives where the next update or report will lie.
func logEnds(ctx context.Context, env *setup.Env) (ends []ledger.Cursor, err error) {
	for _, source := range []sources.Source{env.Source, env.Reports} {
		if source == nil {
			continue
		}
		bounds, err := feed.Log{Input: feed.Direct{Source: source}, Retrier: env.Retrier}.Bounds(ctx)
		if err != nil {
			return nil, err
		}
		for _, cursor := range feed.Start(bounds) {
			cursor.Offset = bounds[cursor.Partition].End + bounds[cursor.Partition].Held
			ends = append(ends, cursor)
		}
	}
	return ends, nil
}

// Promote makes a release the stable one, whatever its evaluation said. If that was a
// failure, it gives the reason. It only appends to the ledger: a running owner releases
// the model within a second, or else the next Run does.
func Promote(ctx context.Context, config Config, release int64) (failure string, err error) {
	env, err := config.open(ctx)
	if err != nil {
		return "", err
	}
	if env.Rounds.Mode == rounds.Window {
		return "", errors.New("windows have no model to promote")
	}
	past, err := rebuild(ctx, env, release)
	if err != nil {
		return "", err
	}
	promoted := &ledger.Promoted{Release: release}
	if promoted.Server, err = past.Server.Encode(); err != nil {
		return "", err
	}
	sameModel := []int64{release}
	if restored, is := past.Server.Stats["rolled_back_to"].(int64); is {
		sameModel = append(sameModel, restored)
	}
	// Only the promotions and evaluations matter, so the roster needs no round.
	var now roster.Roster
	undone := false
	act := &ledger.Entry{Kind: ledger.Promotion, Direction: ledger.Direction{Promoted: promoted}}
	_, err = appendAct(ctx, env, ledger.Tip{}, act, func(entry *ledger.Entry) {
		if entry.Evaluated != nil || entry.Promoted != nil {
			now = now.After(entry, rounds.Settings{})
		}
		if entry.Restored != nil && entry.LostFrom == 0 && entry.Round > release {
			undone = entry.Restored.Round < release || (undone && entry.Restored.Round > release)
		}
		if result := entry.Evaluated; result != nil && slices.Contains(sameModel, result.Release) && result.Cause != ledger.Abandoned {
			promoted.Metrics, failure = result.Metrics, result.Why
		}
	}, func(ledger.Tip) error {
		switch stable := now.Stable; {
		case stable == nil || stable.Release < release:
			return nil
		case stable.Release == release:
			return errNoChange
		default:
			return fmt.Errorf("release %d is stable, and the stable channel only moves forward. "+
				"`streamer rollback CONFIG --to %d` makes a new release of that model, which can be promoted", stable.Release, release)
		}
	})
	if errors.Is(err, errNoChange) {
		return failure, nil
	}
	if err == nil && undone {
		env.Logger.Warn("the promoted release is one that a rollback had undone", "release", release)
	}
	return failure, err
}

// rebuild gives the history as a round left it, which must have a model.
func rebuild(ctx context.Context, env *setup.Env, round int64) (*history.History, error) {
	if round < 0 {
		return nil, errors.New("rounds count from 0, the initial model")
	}
	refolder := history.Refolder{Env: env}
	defer refolder.Close()
	past, err := refolder.Rebuild(ctx, round)
	switch {
	case err != nil:
		return nil, fmt.Errorf("round %d can no longer be rebuilt: %w", round, suggestCheckpoints(ctx, env, err, round, "These later rounds have checkpoints"))
	case past.Tip.Empty() || past.Tip.Round < round:
		return nil, fmt.Errorf("round %d has not been committed; the newest is round %d", round, past.Tip.Round)
	case env.Rounds.Mode == rounds.Window:
		return nil, errWindows
	case !past.Server.HasModel():
		return nil, errors.New("there is no round 0, because the pipeline started without model.init")
	default:
		return past, nil
	}
}
