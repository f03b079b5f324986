package history

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline/internal/evaluation"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// AddDirection takes in an entry that directs devices, and leaves the tip alone.
func (h *History) AddDirection(env *setup.Env, entry *ledger.Entry) error {
	switch entry.Kind {
	case ledger.Evaluation:
		if err := h.chargeEvaluation(entry); err != nil {
			return fmt.Errorf("the evaluation of release %d: %w", entry.Evaluated.Release, err)
		}
	case ledger.Promotion:
		promoted, err := decodeServer(env, entry.Promoted.Server)
		if err != nil {
			return fmt.Errorf("the promotion of release %d: %w", entry.Promoted.Release, err)
		}
		h.keep(entry.Promoted.Release, promoted)
	case ledger.Block:
		h.Book.Hasten([]byte(entry.Client), h.Tip.Pipeline)
	default:
	}
	h.direct(entry, rounds.Settings{})
	return nil
}

// direct moves the roster on, and keeps the servers that it may still call for.
func (h *History) direct(entry *ledger.Entry, rules rounds.Settings) {
	h.Roster = h.Roster.After(entry, rules)
	if entry.Candidate != nil && entry.Candidate.Kept && !h.Server.stale {
		h.keep(entry.Round, h.Server)
	}
	for release := range h.Kept {
		if !h.mayCallFor(release) {
			h.forget(release)
		}
	}
}

// mayCallFor reports whether a release is the stable one, or may become it.
func (h *History) mayCallFor(release int64) bool {
	return slices.Contains(h.Roster.Pending, release) || (h.Roster.Stable != nil && h.Roster.Stable.Release == release)
}

func (h *History) keep(release int64, server Server) {
	server.Budget = Budget{}
	kept := map[int64]Server{release: server}
	for other, server := range h.Kept {
		if other != release {
			kept[other] = server
		}
	}
	h.Kept = kept
}

func (h *History) forget(release int64) {
	h.Kept = maps.Clone(h.Kept)
	delete(h.Kept, release)
}

func (h *History) chargeEvaluation(entry *ledger.Entry) error {
	if entry.Privacy == nil {
		return nil
	}
	rule, err := evaluation.Recorded(entry.Evaluated.Rule)
	if err != nil || rule.Privacy() == nil {
		return err
	}
	charge := h.Server.Budget.Account.Open(*rule.Privacy())
	if err := charge.AddDevices(entry.Participants); err != nil {
		return err
	}
	h.Server.Budget.Account, h.Server.Budget.Secret = charge.Settle(), entry.Privacy.Secret
	return nil
}

// RollbackEntry gives the entry that returns to a state, for a ledger of which the history
// is some beginning. It still has to be described.
func (h *History) RollbackEntry(state executor.State, to int64) (*ledger.Entry, error) {
	var saved bytes.Buffer
	err := valuecodec.Write(&saved, state.Save())
	return &ledger.Entry{
		Kind: ledger.Round, Cause: ledger.Rollback, Resume: ledger.Resume{Cursors: h.Book.Cursors()}, Rounds: h.Rounds,
		Restored: &ledger.Restored{Round: to, State: saved.Bytes()},
	}, err
}

// Encode gives all but the budget, for a ledger.Promoted.
func (s Server) Encode() ([]byte, error) {
	var encoded bytes.Buffer
	err := valuecodec.Write(&encoded, s.tree())
	return encoded.Bytes(), err
}

func decodeServer(env *setup.Env, data []byte) (Server, error) {
	tree, err := valuecodec.Read(data)
	if err != nil {
		return Server{}, err
	}
	return serverOf(env, tree)
}

func (s Server) tree() map[string]any {
	tree := map[string]any{}
	rule := s.saveIn(tree)
	tree["rule"] = string(rule)
	return tree
}

func serverOf(env *setup.Env, stored any) (s Server, err error) {
	tree, _ := stored.(map[string]any)
	rule, _ := tree["rule"].(string)
	err = s.loadFrom(env, tree, json.RawMessage(rule))
	return s, err
}

// saveKept only marks the newest release, which the checkpoint holds anyway.
func (s Snapshot) saveKept() map[string]any {
	trees := map[string]any{}
	for release, server := range s.kept {
		name := strconv.FormatInt(release, 10)
		trees[name] = true
		if release != s.Tip.Round {
			trees[name] = server.tree()
		}
	}
	return trees
}

func (h *History) loadKept(env *setup.Env, stored any) error {
	trees, _ := stored.(map[string]any)
	for name, tree := range trees {
		release, err := strconv.ParseInt(name, 10, 64)
		server := h.Server
		if _, marked := tree.(bool); !marked && err == nil {
			server, err = serverOf(env, tree)
		}
		if err != nil {
			return err
		}
		h.keep(release, server)
	}
	return nil
}
