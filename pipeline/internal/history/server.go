package history

import (
	"bytes"
	"fmt"
	"maps"
	"math"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/schemas"
)

// Server is the server's side of the algorithm after a round. Nothing in it ever
// changes, so it can be released and saved while the next round is folded.
type Server struct {
	// Initial is the model until round 1 commits, and nil if there is none.
	Initial schemas.Model
	// Rule made State. Both are nil until round 1 commits.
	Rule           executor.Rule
	State          executor.State
	Metrics, Stats map[string]any
	Budget         Budget
	// stale is set after a round that was passed over, whose state this therefore is not.
	stale bool
}

// HasModel is false until a pipeline with no initial model has committed a round.
func (s Server) HasModel() bool { return s.State != nil || s.Initial != nil }

// Specs describes the model, if there is one.
func (s Server) Specs() []schemas.Spec {
	if s.State != nil {
		return s.State.Specs()
	}
	return s.Initial.Specs()
}

// Elements counts the model's.
func (s Server) Elements() (count int) {
	for _, spec := range s.Specs() {
		count += schemas.Tensor{Shape: spec.Shape}.Len()
	}
	return count
}

// Value is what gets released, or nil without a model.
func (s Server) Value() map[string]any {
	switch {
	case s.State != nil:
		return map[string]any{"model": s.State.Model(), "metrics": s.Metrics, "stats": s.Stats}
	case s.Initial != nil:
		return map[string]any{"model": schemas.Nest(s.Initial), "metrics": map[string]any{}, "stats": map[string]any{}}
	default:
		return nil
	}
}

// StateFor gives the state as a rule would go on from it. With no model yet it
// starts a zero one of that schema.
func (s Server) StateFor(rule executor.Rule, schema []schemas.Spec) (executor.State, error) {
	switch {
	case !s.HasModel():
		return rule.Start(schemas.ZeroModel(schema))
	case s.State == nil:
		return rule.Start(s.Initial)
	case bytes.Equal(rule.Settings(), s.Rule.Settings()):
		return s.State, nil
	default:
		return rule.Restore(s.State.Save())
	}
}

// newServer makes the server that a round's result leaves, still without its budget.
func newServer(rule executor.Rule, result executor.Result, entry *ledger.Entry) Server {
	next := Server{Rule: rule, State: result.State, Metrics: result.Metrics, Stats: map[string]any{}}
	if next.Metrics == nil {
		next.Metrics = map[string]any{}
	}
	maps.Copy(next.Stats, result.Stats)
	rejected := map[string]any{}
	for _, reason := range schemas.Reasons() {
		rejected[string(reason)] = entry.Rejected[reason]
	}
	for _, reason := range []schemas.Reason{schemas.ReasonNotSelected, schemas.ReasonResting, schemas.ReasonBlocked} {
		// With a count of 0, these would change the digests of rounds from before they existed.
		if count := entry.Rejected[reason]; count > 0 {
			rejected[string(reason)] = count
		}
	}
	next.Stats["rejected"] = rejected
	return next
}

// RolledBack is the server after a rollback to a state, or a reshape. It keeps the newest budget,
// since what was released stays released.
func RolledBack(rule executor.Rule, state executor.State, entry *ledger.Entry, newest Budget) Server {
	stats := map[string]any{"clients": int64(0), "weight": 0.0}
	if change := entry.Reshaped; change != nil {
		stats["variables_added"], stats["variables_dropped"] = int64(len(change.Added)), int64(len(change.Dropped))
	} else {
		stats["rolled_back_to"] = entry.Restored.Round
	}
	if entry.StandsAlone() {
		// The rounds before such an entry may be passed over, and their noise is then unknown.
		newest.Account = newest.Account.WithBuffers(nil)
	}
	return newServer(rule, executor.Result{State: state, Stats: stats}, entry).withBudget(newest, entry.Arithmetic)
}

// BudgetFor gives the budget that goes on with another state. The buffers of correlated noise
// belong to the coordinates of one model, even if another has as many.
func (s Server) BudgetFor(state executor.State) Budget {
	budget := s.Budget
	if !schemas.SameSpecs(s.Specs(), state.Specs()) {
		budget.Account = budget.Account.WithBuffers(nil)
	}
	return budget
}

// Describe fills in the parts of an entry that the server it leaves determines.
func (s Server) Describe(entry *ledger.Entry) {
	entry.Digest = ledger.Digest(s.Value())
	if entry.Windows == nil {
		entry.ModelSum = ledger.ModelChecksum(s.State.Model())
	}
	entry.Schema, entry.Rule, entry.Arithmetic = s.State.Specs(), setup.RuleJSON(s.Rule), executor.ArithmeticVersion
	entry.Reading = reading.Version
	entry.Privacy, entry.Stats = s.Budget.Record(), map[string]any{}
	for _, leaf := range schemas.Flatten(s.Stats) {
		if leaf.Path[0] != "rejected" {
			entry.Stats[leaf.Path.String()] = forJSON(leaf.Value)
		}
	}
}

func forJSON(leaf any) any {
	switch value := leaf.(type) {
	case float64:
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return fmt.Sprint(value)
		}
		return value
	case int, int64, bool, string:
		return value
	default:
		return nil
	}
}

// ModelDigest identifies an initial model. It is empty for none.
func ModelDigest(model schemas.Model) string {
	if model == nil {
		return ""
	}
	return ledger.Digest(model)
}
