// Package history is all that follows from a ledger: the server's state, the privacy
// budget and the cutter's book. It moves on by rounds that were just cut or are
// folded again, and a checkpoint is a saved copy of it.
package history

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/leader"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/roster"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// History is what follows from a ledger up to a tip. The zero History is that of an
// empty ledger.
type History struct {
	Facts
	Server Server
	Book   *cut.Book
	// Kept has the servers of the stable release, and of those that may become it. The map never changes.
	Kept map[int64]Server
	// intended is the round of an intent at the tip. No checkpoint is taken there.
	intended *ledger.Entry
}

// Facts is the small part of a history.
type Facts struct {
	Tip ledger.Tip `json:"tip"`
	// Initial is the initial model's digest, or empty if there was none.
	Initial string `json:"initial,omitempty"`
	// Adapter has the settings that scale the model's LoRA factors, once an entry has recorded them.
	Adapter string `json:"adapter,omitempty"`
	// SchemaFrom is the client whose update stood in for an initial model.
	SchemaFrom string `json:"schema_from,omitempty"`
	// Closed is when the tip's round closed, and Opened when the one before did.
	Opened time.Time `json:"opened"`
	Closed time.Time `json:"closed"`
	// WindowsEnd is the latest end of a window that has been released.
	WindowsEnd int64 `json:"windows_end,omitempty"`
	// Rounds is the settings of the tip's round, and Columns the mapping of columns,
	// once a round has recorded it.
	Rounds  json.RawMessage `json:"rounds,omitempty"`
	Columns json.RawMessage `json:"columns,omitempty"`
	// RecordSchemas has every schema that the ledger has recorded.
	RecordSchemas []ledger.RecordSchema `json:"record_schemas,omitempty"`
	// Start is the source.start that the pipeline began with, and StartedAt the offsets that it stood for.
	Start     string          `json:"start,omitempty"`
	StartedAt []ledger.Cursor `json:"started_at,omitempty"`
	// These come from the newest progress entry, and Rejected counts towards the next round.
	ReadWith string                   `json:"read_with,omitempty"`
	Rejected map[schemas.Reason]int64 `json:"rejected,omitempty"`
	// Timeline is kept by owners. A history that is only folded again leaves it as it is.
	Timeline Timeline      `json:"timeline,omitzero"`
	Roster   roster.Roster `json:"roster,omitzero"`
	Masked   leader.Past   `json:"masked,omitzero"`
}

// Originate starts a history at an origin.
func (h *History) Originate(entry *ledger.Entry, tip ledger.Tip, model schemas.Model) error {
	if entry.Digest == "" {
		model = nil
	} else if err := CheckInitial(entry.Digest, model); err != nil {
		return err
	}
	*h = History{
		Facts:  Facts{Tip: tip, Initial: entry.Digest, Opened: entry.Time, Closed: entry.Time, Roster: h.Roster.After(entry, rounds.Settings{})},
		Server: Server{Initial: model, Budget: Budget{Pipeline: tip.Pipeline}},
		Book:   cut.NewBook(entry),
	}
	h.Adapter = entry.Adapter
	h.noteStart(entry)
	return h.Book.AddProgress(entry)
}

func (h *History) noteStart(entry *ledger.Entry) {
	h.Start, h.StartedAt = entry.Start, nil
	if entry.Start != "" {
		h.StartedAt = slices.Clone(entry.Resume.Cursors)
	}
}

// ErrInitialModel marks a configured initial model that is not the ledger's.
var ErrInitialModel = errors.New("model.init")

// CheckInitial compares a model with the digest that an origin recorded.
func CheckInitial(recorded string, model schemas.Model) error {
	digest := ModelDigest(model)
	switch {
	case digest == recorded:
		return nil
	case digest == "":
		return fmt.Errorf("%w is not set, but the ledger starts from a model and no checkpoint has it: set it to the same file again", ErrInitialModel)
	case recorded == "":
		return fmt.Errorf("%w cannot be added, because rounds have been committed without one: remove it, or start afresh under another name", ErrInitialModel)
	default:
		return fmt.Errorf("%w is not the model that this pipeline started from: put that one back, or start afresh under another name", ErrInitialModel)
	}
}

// CheckAdapter refuses a scale under which the trained factors would mean another model.
func (f Facts) CheckAdapter(configured string) error {
	if f.Adapter == "" || configured == "" || configured == f.Adapter {
		return nil
	}
	return fmt.Errorf("the adapter of model.init has %s, but this pipeline's factors are scaled by %s: "+
		"put those settings back, or start afresh under another name", configured, f.Adapter)
}

// AddClaim takes in a claim. One that has cursors has the log read again from them.
func (h *History) AddClaim(entry *ledger.Entry, tip ledger.Tip) error {
	h.Tip, h.RecordSchemas = tip, entry.SchemasAfter(h.RecordSchemas)
	h.Adapter = cmp.Or(h.Adapter, entry.Adapter)
	h.direct(entry, rounds.Settings{})
	if entry.Resume.Cursors == nil {
		return nil
	}
	h.Book, h.ReadWith, h.Rejected, h.Timeline = cut.NewBook(entry), "", nil, Timeline{}
	h.noteStart(entry)
	return h.Book.AddProgress(entry)
}

// AddProgress takes in a progress entry, and leaves the tip alone.
func (h *History) AddProgress(entry *ledger.Entry) error {
	h.ReadWith, h.Rejected = entry.ReadWith, entry.Rejected
	h.RecordSchemas = entry.SchemasAfter(h.RecordSchemas)
	return h.Book.AddProgress(entry)
}

// Advance moves on by a round that left a server. Of the tip, it changes only the
// round, since the entry may not be in the ledger yet.
func (h *History) Advance(round cut.Round, rules rounds.Settings, next Server) error {
	entry := round.Entry
	if err := h.Book.Commit(entry, rules, round.Resends); err != nil {
		return err
	}
	h.Tip.Round, h.Opened, h.Closed, h.Rounds, h.Server = entry.Round, h.Closed, entry.Time, entry.Rounds, next
	h.RecordSchemas = entry.SchemasAfter(h.RecordSchemas)
	h.Masked = h.Masked.After(entry, rules.MaxStaleness)
	h.noteWindow(next.Stats)
	h.noteWindow(entry.Stats)
	if entry.Restored == nil {
		h.ReadWith, h.Rejected = "", nil
	}
	if entry.SchemaFrom != "" {
		h.SchemaFrom = entry.SchemaFrom
	}
	if entry.Columns != nil {
		h.Columns = entry.Columns
	}
	h.direct(entry, rules)
	return nil
}

// noteWindow reads a release's stats, which name its window in every version of the ledger.
func (h *History) noteWindow(stats map[string]any) {
	text, _ := stats["window_end"].(string)
	if text == "" {
		return
	}
	if end, err := time.Parse(time.RFC3339Nano, text); err == nil {
		h.WindowsEnd = max(h.WindowsEnd, end.UnixMilli())
	}
}
