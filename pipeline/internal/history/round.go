package history

import (
	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/fold"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// Round leads from one server to the next. It is the fold.Plan of a round, whether
// that is live or folded again.
type Round struct {
	rule       executor.Rule
	arithmetic executor.Arithmetic
	rules      rounds.Settings
	// windowsEnd is the history's.
	windowsEnd int64
	start      fold.Start
	secret     privacy.Secret
	accountant accountant
	// inferring is set if the round's first update must give the schema.
	inferring bool
	before    Server
}

// NewRound plans the round after a history. It starts from a state of the rule, or
// with nil from the schema of its first update.
func (h *History) NewRound(rule executor.Rule, from executor.State, secret privacy.Secret, arithmetic int, rules rounds.Settings) *Round {
	r := &Round{
		rule: rule, arithmetic: executor.Arithmetic{Version: arithmetic, Goal: rules.Goal}, rules: rules, windowsEnd: h.WindowsEnd,
		start:  fold.Start{Round: h.Tip.Round + 1, State: from, SchemaFrom: h.SchemaFrom},
		secret: secret, inferring: from == nil, before: h.Server,
	}
	r.Restart()
	return r
}

// Restart forgets who has taken part.
func (r *Round) Restart() { r.accountant = r.newAccountant() }

// Rebase has the round charged to a budget from which an evaluation has taken since it began.
func (r *Round) Rebase(budget Budget) {
	r.before.Budget = budget
	r.accountant.rebase(budget)
}

// Account is the budget's account as if the round had been charged, for those who count in it so far.
func (r *Round) Account() privacy.Account { return r.accountant.pending() }

// Intend fails if the round would spend too much. Otherwise it notes in an intended entry
// what the round costs, so that it can be charged even if it is lost.
func (r *Round) Intend(entry *ledger.Entry) error { return r.accountant.intend(entry) }

// Checks says who may take part.
func (r *Round) Checks() cut.Checks { return r.accountant.checks() }

// State is what the round starts from, or nil until its schema is final.
func (r *Round) State() executor.State {
	if r.inferring {
		return nil
	}
	return r.start.State
}

// Specs implements fold.Plan.
func (r *Round) Specs() []schemas.Spec {
	if r.inferring {
		return nil
	}
	return r.start.State.Specs()
}

// Start implements fold.Plan.
func (r *Round) Start(first *schemas.Update) (start fold.Start, err error) {
	if r.inferring {
		if err := r.infer(first); err != nil {
			return fold.Start{}, err
		}
	}
	start = r.start
	start.Inferred = r.inferring
	if start.Form, err = r.rule.Form(start.State, start.Round); err != nil {
		return fold.Start{}, err
	}
	r.arithmetic.Apply(start.Form)
	r.accountant.prepare(&start)
	return start, nil
}

func (r *Round) infer(first *schemas.Update) error {
	schema, err := r.rule.Infer(first)
	if err != nil {
		return err
	}
	return r.SetSchema(schema, first.ClientID)
}

// SetSchema has a round with no model start from a zero one, with a client's variables.
func (r *Round) SetSchema(schema []schemas.Spec, client []byte) error {
	state, err := r.before.StateFor(r.rule, schema)
	if err != nil {
		return schemas.Reject(schemas.ReasonSchema, "its variables do not fit the settings: %v", err)
	}
	r.start.State, r.start.SchemaFrom = state, ledger.ClientText(client)
	return nil
}

// KeepSchema makes the schema that has been inferred final.
func (r *Round) KeepSchema() { r.inferring = false }

// Conclude gives the server that the round leaves. The entry has its cause and its
// counts of rejections.
func (r *Round) Conclude(result executor.Result, entry *ledger.Entry) (Server, error) {
	next := newServer(r.rule, result, entry)
	if entry.Cause == ledger.Abandoned {
		next.State = r.start.State
		next.Stats["skipped"] = "abandoned: too few updates by the deadline"
	}
	return r.accountant.charge(next, entry)
}

// SchemaFrom is the client whose update gave the schema in this round, if any did.
func (r *Round) SchemaFrom() string {
	if r.before.HasModel() {
		return ""
	}
	return r.start.SchemaFrom
}
