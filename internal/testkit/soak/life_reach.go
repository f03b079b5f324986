package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// reach is the rounds that a machine with no state folder can replay.
type reach struct{ oldest, newest int }

// measureReach demands nine tenths of the rounds since the last that has lost an update.
// Retention must be suspended.
func (l *life) measureReach(ctx context.Context, j *job) (reach, error) {
	var status struct {
		Oldest int `json:"oldest_round"`
	}
	// Status leaves the reach out if a busy machine takes too long to find it.
	err := await(ctx, "status names the reach", func() (bool, error) {
		err := j.visitor.ask(ctx, &status, "status")
		return status.Oldest > 0, err
	})
	if err != nil {
		return reach{}, err
	}
	rounds, _, err := j.readLedger(ctx)
	if err != nil {
		return reach{}, err
	}
	bounds, err := j.client.Bounds(ctx, j.updates())
	if err != nil {
		return reach{}, err
	}
	retained := 0
	for _, e := range slices.Backward(rounds) {
		if slices.ContainsFunc(e.positions(), func(at position) bool { return at.Offset < bounds[at.Partition].Start }) {
			break
		}
		retained++
	}
	reached := len(rounds) - status.Oldest + 1
	if 10*reached < 9*retained {
		return reach{}, fmt.Errorf("%s reaches from round %d to %d, but the updates of %d rounds are retained", j.name, status.Oldest, len(rounds), retained)
	}
	l.tally.addReach(reached, retained)
	return reach{status.Oldest, len(rounds)}, nil
}

func (l *life) checkReach(ctx context.Context, j *job) error {
	_, err := l.measureReach(ctx, j)
	return err
}

// replay checks every round within reach. In training it then rolls back as far as it can.
func (l *life) replay(ctx context.Context, j *job) error {
	// The running pipeline thins its checkpoints, so the reach can move on after status
	// has named it. Nothing else excuses a failure.
	failedAt, failure := -1, error(nil)
	for {
		within, err := l.measureReach(ctx, j)
		if err != nil {
			return err
		}
		if within.oldest <= failedAt {
			return failure
		}
		failedAt, failure = within.oldest, l.goBack(ctx, j, within.oldest, within.newest)
		if failure == nil || !strings.Contains(failure.Error(), "have been removed") {
			return failure
		}
	}
}

func (l *life) goBack(ctx context.Context, j *job, oldest, newest int) error {
	if oldest <= newest {
		var replayed struct {
			Outcome string
			Rounds  int
		}
		if err := j.visitor.ask(ctx, &replayed, "replay", "--from", fmt.Sprint(oldest), "--to", fmt.Sprint(newest)); err != nil {
			return err
		}
		if replayed.Outcome != "matches" || replayed.Rounds != newest-oldest+1 {
			return fmt.Errorf("a replay of rounds %d to %d of %s gave %+v", oldest, newest, j.name, replayed)
		}
		l.tally.add(replays, 1)
		l.tally.add(roundsReplayed, float64(replayed.Rounds))
	}
	if j != l.training {
		return nil
	}
	if err := j.visitor.command(ctx, "rollback", "--to", fmt.Sprint(max(oldest-1, 1))); err != nil {
		return err
	}
	l.tally.add(rollbacks, 1)
	return nil
}
