package pipeline

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"unique"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline/internal/admit"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

// refolder folds the positions of a committed round again. It never runs
// admission: the ledger has decided.
type refolder struct {
	env   *environment
	bench *workbench
	shelf *feed.Shelf
	// executor is the factory's for that many clients.
	executor executor.Executor
	clients  int
}

func newRefolder(env *environment) *refolder {
	bench := newWorkbench()
	return &refolder{env: env, bench: bench, shelf: feed.NewShelf(env.log(), bench.retire)}
}

func (r *refolder) close() {
	r.shelf.Close()
	r.bench.clear()
	r.cleanUp()
}

func (r *refolder) cleanUp() {
	if r.executor != nil {
		// The executor is dropped either way, and no result depends on it.
		_ = r.env.Factory.CleanUpExecutor(cardinalities(r.clients))
		r.executor = nil
	}
}

// observer sees each update of a round with the error, if any, of decoding and
// adding it. The fold goes on if it returns nil.
type observer func(update *schemas.Update, err error) error

// fold gives the server after a round, under any rule.
func (r *refolder) fold(ctx context.Context, before server, rule executor.Rule, entry *ledger.Entry, rules admit.Rules, observe observer) (server, error) {
	state, err := before.stateFor(rule, entry.Schema)
	if err != nil {
		return server{}, err
	}
	if count := entry.Count(); r.executor == nil || count != r.clients {
		r.cleanUp()
		created, err := r.env.Factory.CreateExecutor(cardinalities(count))
		if err != nil {
			return server{}, err
		}
		r.executor, r.clients = created, count
	}
	r.bench.guard = r.env.guardRound(before, rule, entry.Round)
	if err := r.bench.begin(r.executor, rule, state, entry.Round); err != nil {
		return server{}, err
	}
	defer r.bench.clear()
	for _, admitted := range entry.Admitted {
		if err := r.foldPartition(ctx, admitted, entry.Round, rules, observe); err != nil {
			return server{}, err
		}
	}
	result, err := r.bench.fold.Finish()
	if err != nil {
		return server{}, err
	}
	return r.bench.guard.settle(before.budget, conclude(rule, state, result, entry), entry)
}

func (r *refolder) foldPartition(ctx context.Context, admitted *ledger.Admitted, round int64, rules admit.Rules, observe observer) error {
	scanner := r.env.log().Scan(admitted.Partition, r.bench.retire)
	defer scanner.Close()
	handle, lane := unique.Make(admitted.Partition), laneOf(admitted.Partition)
	for _, run := range admitted.Runs {
		for offset := run.Offset; offset < run.Offset+run.Records; offset++ {
			at := position{partition: handle, offset: offset, chunks: admitted.Chunks[offset]}
			rows, joined, err := r.open(ctx, scanner, at, run.Offset+run.Records-offset)
			if err == nil && run.Row+run.Rows > rows {
				err = schemas.Reject(schemas.ReasonMalformed, "the record has only %d rows", rows)
			}
			if err != nil {
				return fmt.Errorf("offset %d of %s: %w", offset, admitted.Partition, err)
			}
			for at.row = run.Row; at.row < run.Row+run.Rows; at.row++ {
				if size := r.bench.runSize(at.row, run.Row+run.Rows); size > 1 && r.bench.addRun(lane, at.row, size) {
					at.row += size - 1
					continue
				}
				update, err := r.bench.row(at.row)
				if err == nil {
					err = r.bench.add(lane, update, rules.Discount(update.Round, round))
				}
				r.bench.notes.note(at, update.ClientID, err)
				if err := errors.Join(observe(update, err), r.bench.tidy()); err != nil {
					return fmt.Errorf("offset %d of %s: %w", offset, admitted.Partition, err)
				}
			}
			if joined != nil && rows == 1 {
				r.shelf.Drop(joined)
				if err := r.bench.tidy(); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (r *refolder) open(ctx context.Context, scanner *feed.Scanner, at position, span int64) (rows int, joined *feed.Joined, err error) {
	if at.chunks != nil {
		if joined, err = r.shelf.Joined(ctx, at.partition, at.offset, at.chunks); err != nil {
			return 0, nil, err
		}
		rows, err = r.bench.open(at.partition, at.offset, joined.Key, joined.Value)
		return rows, joined, err
	}
	record, err := scanner.At(ctx, at.offset, span)
	if err != nil {
		return 0, nil, err
	}
	rows, err = r.bench.open(at.partition, at.offset, record.Key, record.Value)
	return rows, nil, err
}

// recordedRule gives the rule with those settings, reusing one that has them.
func (e *environment) recordedRule(settings json.RawMessage, known executor.Rule) (executor.Rule, error) {
	for _, rule := range []executor.Rule{known, e.Rule} {
		if rule != nil && bytes.Equal(settingsOf(rule), settings) {
			return rule, nil
		}
	}
	return e.Rule.WithSettings(settings)
}

// rolledBack gives the server after a rollback entry, which holds its state.
func rolledBack(rule executor.Rule, entry *ledger.Entry, spent budget) (server, error) {
	saved, err := valuecodec.Read(entry.Restored.State)
	if err != nil {
		return server{}, err
	}
	state, err := rule.Restore(saved)
	if err != nil {
		return server{}, err
	}
	return rolledBackTo(rule, state, entry, spent), nil
}

// rolledBackTo keeps the budget of the newest round, since what was released stays released.
func rolledBackTo(rule executor.Rule, state executor.State, entry *ledger.Entry, spent budget) server {
	stats := map[string]any{"clients": int64(0), "weight": 0.0, "rolled_back_to": entry.Restored.Round}
	next := conclude(rule, state, executor.Result{State: state, Stats: stats}, entry)
	next.budget = spent
	return next.showingBudget()
}
