package pipeline

import (
	"encoding/json"
	"fmt"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/pipeline/internal/admit"
	"github.com/fedstreamer/streamer/schemas"
)

const checkpointVersion = 2

// checkpoint is a history, and the outputs as they were before its newest
// round was released. Recovery releases that round again, so a new sink gets it.
type checkpoint struct {
	history *history
	outputs map[string]outputState
}

// checkpointHeader is the JSON part of a stored checkpoint.
type checkpointHeader struct {
	Version int `json:"version"`
	facts
	Book    admit.SavedBook        `json:"book"`
	Rule    json.RawMessage        `json:"rule,omitempty"`
	Outputs map[string]outputState `json:"outputs,omitempty"`
	// Secret is a fingerprint.
	Secret string `json:"secret,omitempty"`
}

// tree gives the value that a ProgramStateManager stores.
func (c checkpoint) tree() (map[string]any, error) {
	server := c.history.server
	header := checkpointHeader{Version: checkpointVersion, facts: c.history.facts, Book: c.history.book.Save(), Outputs: c.outputs}
	tree := map[string]any{"ids": header.Book.IDs, "waiting": header.Book.Waiting}
	switch {
	case server.state != nil:
		header.Rule = settingsOf(server.rule)
		tree["state"], tree["metrics"], tree["stats"] = server.state.Save(), server.metrics, server.stats
	case server.initial != nil:
		tree["initial"] = server.initial
	}
	if server.budget.record() != nil {
		header.Secret, tree["privacy"] = server.budget.secret, server.budget.account.Save()
	}
	text, err := json.Marshal(header)
	tree["header"] = string(text)
	return tree, err
}

func (e *environment) readCheckpoint(stored any) (checkpoint, error) {
	tree, _ := stored.(map[string]any)
	text, _ := tree["header"].(string)
	var header checkpointHeader
	err := json.Unmarshal([]byte(text), &header)
	if header.Version > checkpointVersion {
		return checkpoint{}, fmt.Errorf("it has format version %d and this Streamer reads up to %d: upgrade Streamer", header.Version, checkpointVersion)
	}
	if err != nil || header.Tip.Empty() {
		return checkpoint{}, fmt.Errorf("%w: it is not a pipeline's checkpoint", ErrProgramStateDamaged)
	}
	header.Book.IDs = tree["ids"]
	header.Book.Waiting, _ = tree["waiting"].([]byte)
	h := &history{facts: header.facts}
	if h.book, err = header.Book.Open(); err != nil {
		return checkpoint{}, fmt.Errorf("%w: %w", ErrProgramStateDamaged, err)
	}
	h.server.budget = budget{pipeline: h.Tip.Pipeline, secret: header.Secret}
	if account, _ := tree["privacy"].([]byte); header.Secret != "" {
		if h.server.budget.account, err = privacy.LoadAccount(account); err != nil {
			return checkpoint{}, fmt.Errorf("%w: %w", ErrProgramStateDamaged, err)
		}
	}
	h.server.initial, _ = tree["initial"].(schemas.Model)
	if state, found := tree["state"]; found {
		h.server.metrics, _ = tree["metrics"].(map[string]any)
		h.server.stats, _ = tree["stats"].(map[string]any)
		if h.server.rule, err = e.recordedRule(header.Rule, nil); err != nil {
			return checkpoint{}, err
		}
		if h.server.state, err = h.server.rule.Restore(state); err != nil {
			return checkpoint{}, err
		}
	}
	return checkpoint{h, header.Outputs}, nil
}
