package history

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
)

const checkpointVersion = 3

// Checkpoint is a history, and the outputs as they were before its newest round was
// released. Recovery releases that round again, so a new sink gets it.
type Checkpoint struct {
	History *History
	Outputs map[string]OutputState
}

// OutputState is an output in a checkpoint.
type OutputState struct {
	Operators [][]byte `json:"operators,omitempty"`
	// Highest is what each sink held, or -1 for nothing.
	Highest []int64 `json:"highest"`
}

// Snapshot is a checkpoint to be saved. Later rounds do not change it.
type Snapshot struct {
	Facts
	Book    cut.SavedBook          `json:"book"`
	Outputs map[string]OutputState `json:"outputs,omitempty"`
	server  Server
	kept    map[int64]Server
}

// Snapshot copies the history. The caller fills in Outputs.
func (h *History) Snapshot() Snapshot {
	return Snapshot{Facts: h.Facts, Book: h.Book.Save(), server: h.Server, kept: h.Kept}
}

// checkpointHeader is the JSON part of a stored checkpoint.
type checkpointHeader struct {
	Version int `json:"version"`
	Snapshot
	Rule json.RawMessage `json:"rule,omitempty"`
	// Secret is a fingerprint.
	Secret string `json:"secret,omitempty"`
}

// Tree gives the value that a ProgramStateManager stores.
func (s Snapshot) Tree() (map[string]any, error) {
	header := checkpointHeader{Version: checkpointVersion, Snapshot: s}
	tree := map[string]any{"ids": s.Book.IDs, "waiting": s.Book.Waiting, "waiting_devices": s.Book.Devices}
	header.Rule = s.server.saveIn(tree)
	if len(s.kept) > 0 {
		tree["kept"] = s.saveKept()
	}
	if budget := s.server.Budget; budget.Record() != nil {
		header.Secret = budget.Secret
		budget.saveIn(tree)
	}
	text, err := json.Marshal(header)
	tree["header"] = string(text)
	return tree, err
}

// PutIn stores the snapshot in the entry that leads to it, with the outputs as they are
// before that entry.
func (s Snapshot) PutIn(entry *ledger.Entry, outputs map[string]OutputState) error {
	s.Outputs = outputs
	tree, err := s.Tree()
	if err != nil {
		return err
	}
	var encoded bytes.Buffer
	err = valuecodec.Write(&encoded, tree)
	entry.Checkpoint = encoded.Bytes()
	return err
}

// ApplyOrLoad is Apply, but takes a round from the checkpoint in its entry if it has one.
func (r *Refolder) ApplyOrLoad(ctx context.Context, h *History, entry *ledger.Entry, tip ledger.Tip) error {
	if entry.Checkpoint == nil {
		return r.Apply(ctx, h, entry, tip)
	}
	return r.load(h, entry, tip)
}

func (r *Refolder) load(h *History, entry *ledger.Entry, tip ledger.Tip) error {
	tree, err := valuecodec.Read(entry.Checkpoint)
	if err != nil {
		return fmt.Errorf("round %d: %w", entry.Round, err)
	}
	loaded, err := readCheckpoint(r.Env, tree)
	if err != nil {
		return fmt.Errorf("round %d: %w", entry.Round, err)
	}
	*h = *loaded.History
	h.Tip = tip
	if r.OnLoad != nil {
		r.OnLoad(loaded.Outputs)
	}
	return nil
}

func readCheckpoint(env *setup.Env, stored any) (Checkpoint, error) {
	tree, _ := stored.(map[string]any)
	text, _ := tree["header"].(string)
	var header checkpointHeader
	err := json.Unmarshal([]byte(text), &header)
	if header.Version > checkpointVersion {
		return Checkpoint{}, fmt.Errorf("it has format version %d and this Streamer reads up to %d: upgrade Streamer", header.Version, checkpointVersion)
	}
	if err != nil || header.Tip.Empty() {
		return Checkpoint{}, fmt.Errorf("%w: it is not a pipeline's checkpoint", store.ErrProgramStateDamaged)
	}
	header.Book.IDs = tree["ids"]
	header.Book.Waiting, _ = tree["waiting"].([]byte)
	header.Book.Devices, _ = tree["waiting_devices"].([]byte)
	h := &History{Facts: header.Facts}
	if h.Book, err = header.Book.Open(); err != nil {
		return Checkpoint{}, fmt.Errorf("%w: %w", store.ErrProgramStateDamaged, err)
	}
	server := &h.Server
	server.Budget = Budget{Pipeline: h.Tip.Pipeline, Secret: header.Secret}
	if err := server.Budget.loadFrom(tree); err != nil {
		return Checkpoint{}, fmt.Errorf("%w: %w", store.ErrProgramStateDamaged, err)
	}
	if err := server.loadFrom(env, tree, header.Rule); err != nil {
		return Checkpoint{}, err
	}
	// Older checkpoints lack WindowsEnd.
	h.noteWindow(server.Stats)
	if err := h.loadKept(env, tree["kept"]); err != nil {
		return Checkpoint{}, err
	}
	return Checkpoint{h, header.Outputs}, nil
}

// saveIn adds all but the budget to a tree, and gives the settings of the rule.
func (s Server) saveIn(tree map[string]any) (rule json.RawMessage) {
	switch {
	case s.State != nil:
		tree["state"], tree["metrics"], tree["stats"] = s.State.Save(), s.Metrics, s.Stats
		return setup.RuleJSON(s.Rule)
	case s.Initial != nil:
		tree["initial"] = s.Initial
	}
	return nil
}

func (s *Server) loadFrom(env *setup.Env, tree map[string]any, rule json.RawMessage) (err error) {
	s.Initial, _ = tree["initial"].(schemas.Model)
	state, found := tree["state"]
	if !found {
		return nil
	}
	s.Metrics, _ = tree["metrics"].(map[string]any)
	s.Stats, _ = tree["stats"].(map[string]any)
	if s.Rule, err = recordedRule(env, rule, nil); err != nil {
		return err
	}
	if s.State, err = s.Rule.Restore(state); err != nil {
		return err
	}
	return s.markKeys()
}

// keyMarker is a form whose results are tables, which are stored without the marks of their keys.
type keyMarker interface{ MarkKeys(metrics map[string]any) }

func (s *Server) markKeys() error {
	if _, isWindow := s.Stats["window_start"]; !isWindow {
		return nil
	}
	form, err := s.Rule.Form(s.State, 1)
	if queries, marks := form.(keyMarker); marks {
		queries.MarkKeys(s.Metrics)
	}
	return err
}
