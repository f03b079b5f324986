package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/pipeline/internal/admit"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
)

// ErrUpdatesGone marks a round that cannot be computed again, because the
// source no longer holds its updates.
var ErrUpdatesGone = errors.New("its updates have been removed, probably by retention")

// MismatchError reports a round that does not come out as the ledger says.
type MismatchError struct {
	Round  int64
	Detail string
}

func (e *MismatchError) Error() string {
	return fmt.Sprintf("round %d differs from the ledger: %s", e.Round, e.Detail)
}

// history is all that follows from the ledger up to a tip. A checkpoint is a
// saved history, and the zero history is that of an empty ledger.
type history struct {
	facts
	server server
	book   *admit.Book
}

// facts is the small part of a history.
type facts struct {
	Tip ledger.Tip `json:"tip"`
	// Initial is the initial model's digest, or empty if there was none.
	Initial string `json:"initial,omitempty"`
	// SchemaFrom is the client whose update stood in for an initial model.
	SchemaFrom string `json:"schema_from,omitempty"`
	// Closed is when the tip's round closed, and Opened when the one before did.
	Opened time.Time `json:"opened"`
	Closed time.Time `json:"closed"`
	// Rounds holds the round policy of the tip's round.
	Rounds json.RawMessage `json:"rounds,omitempty"`
}

func (h *history) occasion() sinks.Occasion {
	return sinks.Occasion{Time: h.Closed, Since: h.Opened, Initial: h.Tip.Round == 0}
}

// originate starts a history at an origin.
func (h *history) originate(entry *ledger.Entry, tip ledger.Tip, model schemas.Model) error {
	if entry.Digest == "" {
		model = nil
	} else if err := checkInitial(entry.Digest, model); err != nil {
		return err
	}
	*h = history{
		facts:  facts{Tip: tip, Initial: entry.Digest, Opened: entry.Time, Closed: entry.Time},
		server: server{initial: model, budget: budget{pipeline: tip.Pipeline}},
		book:   admit.NewBook(entry),
	}
	return nil
}

// errInitialModel marks a configured initial model that is not the ledger's.
var errInitialModel = errors.New("model.init")

func checkInitial(recorded string, model schemas.Model) error {
	switch digest := modelDigest(model); {
	case digest == recorded:
		return nil
	case digest == "":
		return fmt.Errorf("%w is not set, but the ledger starts from a model and no checkpoint has it: set it to the same file again", errInitialModel)
	case recorded == "":
		return fmt.Errorf("%w cannot be added, because rounds have been committed without one: remove it, or start afresh under another name", errInitialModel)
	default:
		return fmt.Errorf("%w is not the model that this pipeline started from: put that one back, or start afresh under another name", errInitialModel)
	}
}

// advance moves on by a committed round.
func (h *history) advance(entry *ledger.Entry, tip ledger.Tip, rules admit.Rules, next server, ids admit.IDs) error {
	if next.budget.pipeline != h.server.budget.pipeline {
		return fmt.Errorf("round %d was concluded without the privacy budget", entry.Round)
	}
	if err := h.book.Commit(entry, rules, ids); err != nil {
		return err
	}
	h.Tip, h.Opened, h.Closed, h.Rounds, h.server = tip, h.Closed, entry.Time, entry.Rounds, next
	if entry.SchemaFrom != "" {
		h.SchemaFrom = entry.SchemaFrom
	}
	return nil
}

// apply moves on by an entry that another term wrote. It folds a round again,
// with the settings recorded for it, and checks the digest.
func (h *history) apply(ctx context.Context, r *refolder, entry *ledger.Entry, tip ledger.Tip) error {
	switch entry.Kind {
	case ledger.Origin:
		return h.originate(entry, tip, r.env.Model)
	case ledger.Claim:
		h.Tip = tip
		return nil
	}
	if entry.Arithmetic != executor.ArithmeticVersion {
		return fmt.Errorf("round %d used arithmetic version %d and this Streamer has version %d: use the Streamer that wrote it",
			entry.Round, entry.Arithmetic, executor.ArithmeticVersion)
	}
	rules, err := recordedRounds(entry)
	if err != nil {
		return err
	}
	next, ids, err := h.recompute(ctx, r, entry, rules)
	var rejection *schemas.Rejection
	switch {
	case errors.Is(err, feed.ErrGone):
		return fmt.Errorf("round %d cannot be computed again: %w (%v)", entry.Round, ErrUpdatesGone, err) //nolint:errorlint // one cause to match
	case errors.As(err, &rejection):
		return &MismatchError{entry.Round, "an update that it admitted is now rejected, at " + err.Error()}
	case err != nil:
		return fmt.Errorf("round %d: %w", entry.Round, err)
	}
	if digest := ledger.Digest(next.value()); digest != entry.Digest {
		return &MismatchError{entry.Round, fmt.Sprintf("its digest is %.16s, not %.16s", digest, entry.Digest)}
	}
	return h.advance(entry, tip, rules, next, ids)
}

func (h *history) recompute(ctx context.Context, r *refolder, entry *ledger.Entry, rules admit.Rules) (server, admit.IDs, error) {
	rule, err := r.env.recordedRule(entry.Rule, h.server.rule)
	if err != nil {
		return server{}, nil, err
	}
	if entry.Restored != nil {
		next, err := rolledBack(rule, entry, h.server.budget)
		return next, nil, err
	}
	if err := r.env.checkSecret(rule, entry); err != nil {
		return server{}, nil, err
	}
	var ids admit.IDs
	hasher := admit.NewHasher(entry.Pipeline)
	next, err := r.fold(ctx, h.server, rule, entry, rules, func(update *schemas.Update, err error) error {
		if id, ok := hasher.Resend(update, rules.Mode); ok {
			ids = ids.With(id)
		}
		return err
	})
	return next, ids, err
}

func recordedRounds(entry *ledger.Entry) (rules admit.Rules, err error) {
	if err := json.Unmarshal(entry.Rounds, &rules); err != nil {
		return rules, fmt.Errorf("the settings of round %d: %w", entry.Round, err)
	}
	return rules, nil
}
