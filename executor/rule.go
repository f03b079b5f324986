package executor

import "github.com/fedstreamer/streamer/schemas"

// Rule is the server's half of a federated algorithm: it turns a state into
// the form of the next round.
type Rule interface {
	// Settings is canonical JSON of all that shapes the rule's results. The
	// ledger records it.
	Settings() []byte
	// WithSettings gives the rule that had those Settings, so that an old
	// round folds as it did then.
	WithSettings(recorded []byte) (Rule, error)
	// Infer gives the variables of a model that has no initial value, from
	// the first update. A *schemas.Rejection means that it cannot serve.
	Infer(first *schemas.Update) ([]schemas.Spec, error)
	// Start gives the state before round 1.
	Start(model schemas.Model) (State, error)
	// Restore reads a State.Save, perhaps from a rule with other settings. If
	// the state cannot take the change, the error says why.
	Restore(saved any) (State, error)
	// Form gives the round that follows a state made by this rule.
	Form(state State, round int64) (Form, error)
}

// State is what the server keeps between rounds. It never changes: a round
// makes a new one, and may be thrown away.
type State interface {
	// Specs describes the model's variables, sorted by name.
	Specs() []schemas.Spec
	// Model is the value tree released under "model". On-read variables are
	// schemas.References in it.
	Model() map[string]any
	// Save gives a tree of map[string]any, []any, tensors, int64, float64,
	// bool, string and []byte. It shares the tensors' memory.
	Save() any
}

// Reshapable is a State whose model can gain and lose variables between rounds.
type Reshapable interface {
	State
	// SaveReshaped is Save without the variables in drop, and then with those in add, which
	// the model no longer has. Rule.Restore makes a state of it.
	SaveReshaped(drop []string, add schemas.Model) any
}
