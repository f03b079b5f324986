package mapreduce

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/federated"
	"github.com/fedstreamer/streamer/executor/internal/graph"
	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/schemas"
)

const stateVersion int64 = 1

var errNeedsModel = errors.New("a computation starts from its initial state: set the pipeline's Model to the Rule's Model()")

// RuleOptions say which code a Rule stands for.
type RuleOptions struct {
	// Version goes into the ledger, which cannot record Go code. Change it
	// whenever a function's results change.
	Version string
	// Previous has the rules of earlier versions. A pipeline needs them to read
	// its checkpoint after an upgrade, and to replay their rounds.
	Previous []*Rule
	// Logger is told why a round is skipped. It defaults to slog.Default.
	Logger *slog.Logger
}

// Rule is the server's half of a round, as an executor.Rule for a pipeline. Each
// release has the broadcast under "model" and the round's output under "metrics".
type Rule struct {
	deployment *deployment
	identity   identity
	options    RuleOptions
	initial    *state
}

var _ executor.Divisible = (*Rule)(nil)

type identity struct {
	Computation string `json:"computation"`
	Version     string `json:"version"`
	Type        string `json:"type"`
	Initial     string `json:"initial_state"`
}

// NewRule takes a round that fits a MapReduceForm, with no secure intrinsic and
// only tensors in its broadcasts and aggregations. The initial state is a value
// that schemas.Conform takes, and may hold references.
func NewRule(ctx context.Context, round *federated.Computation, initial any, options RuleOptions) (*Rule, error) {
	d, err := newDeployment(round)
	if err != nil {
		return nil, err
	}
	options.Logger = cmp.Or(options.Logger, slog.Default())
	r := &Rule{deployment: d, options: options}
	if initial, err = schemas.MaterializeValue(ctx, initial); err == nil {
		r.initial, err = r.newState(ctx, initial)
	}
	digest := sha256.New()
	if err == nil {
		err = valuecodec.Write(digest, r.initial.value)
	}
	if err != nil {
		return nil, fmt.Errorf("the initial state of %q: %w", round.Name(), err)
	}
	r.identity = identity{round.Name(), options.Version, round.Type().String(), hex.EncodeToString(digest.Sum(nil))}
	return r, nil
}

// Model is the first broadcast. A pipeline needs it as its initial model.
func (r *Rule) Model() schemas.Model { return maps.Clone(r.initial.sent) }

// Settings names the computation, its version, its type and its initial state.
func (r *Rule) Settings() []byte {
	// A struct of strings always encodes.
	text, _ := json.Marshal(r.identity)
	return text
}

// WithSettings gives this rule or one of RuleOptions.Previous.
func (r *Rule) WithSettings(recorded []byte) (executor.Rule, error) {
	var wanted identity
	if err := json.Unmarshal(recorded, &wanted); err != nil || wanted.Type == "" {
		return nil, errors.New("the ledger has rounds that no Go computation made; use another pipeline name")
	}
	for _, rule := range append([]*Rule{r}, r.options.Previous...) {
		if rule != nil && rule.identity == wanted {
			return rule, nil
		}
	}
	return nil, fmt.Errorf("the ledger has rounds of %+v, and this rule is %+v; add the old rule to RuleOptions.Previous", wanted, r.identity)
}

// Infer always fails, since a computation declares its variables.
func (r *Rule) Infer(*schemas.Update) ([]schemas.Spec, error) { return nil, errNeedsModel }

// Start takes only the rule's own Model.
func (r *Rule) Start(model schemas.Model) (executor.State, error) {
	same := func(a, b schemas.Tensor) bool {
		return a.DType == b.DType && slices.Equal(a.Shape, b.Shape) && slices.Equal(a.Data, b.Data)
	}
	if !maps.EqualFunc(model, r.initial.sent, same) {
		return nil, errNeedsModel
	}
	return r.initial, nil
}

// Restore takes the saved state of any rule whose state has the same type.
func (r *Rule) Restore(saved any) (executor.State, error) {
	tree, _ := saved.(map[string]any)
	if version := tree["computation_state_version"]; version != any(stateVersion) {
		return nil, fmt.Errorf("the saved state is not a computation's in format %d", stateVersion)
	}
	restored, err := r.newState(context.Background(), tree["value"])
	if err != nil {
		return nil, fmt.Errorf("the saved state does not fit %q: %w", r.identity.Computation, err)
	}
	return restored, nil
}

// Form gives the round after a state.
func (r *Rule) Form(from executor.State, round int64) (executor.Form, error) {
	before, ok := from.(*state)
	if !ok {
		return nil, fmt.Errorf("a %T is not a computation's state", from)
	}
	return &form{rule: r, before: before, round: round}, nil
}

// CheckDivisible refuses a round with a federated.Aggregate, since whether that
// rejects an update may depend on the updates before it.
func (r *Rule) CheckDivisible() error {
	for _, a := range r.deployment.fused {
		if a.step.Op == graph.Aggregate {
			return fmt.Errorf("the %v runs Go functions, which workers cannot check an update against", a.step)
		}
	}
	return nil
}

// Brief is empty: accumulating never reads the state.
func (r *Rule) Brief(executor.State) any { return map[string]any{} }

// BriefedForm gives a form that only accumulates.
func (r *Rule) BriefedForm(_ any, round int64) (executor.Form, error) {
	return r.Form(r.initial, round)
}

type state struct {
	value any
	sent  schemas.Model
}

func (r *Rule) newState(ctx context.Context, value any) (*state, error) {
	value, err := schemas.Conform(r.deployment.Prepare.Type().Parameter, value)
	if err != nil {
		return nil, err
	}
	sent, err := call(ctx, r.deployment.Prepare, value)
	if err != nil {
		return nil, err
	}
	return &state{value, r.deployment.sent.flatten(sent)}, nil
}

func (s *state) Specs() []schemas.Spec { return s.sent.Specs() }
func (s *state) Model() map[string]any { return schemas.Nest(s.sent) }

func (s *state) Save() any {
	return map[string]any{"computation_state_version": stateVersion, "value": s.value}
}
