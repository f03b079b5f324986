package ledger

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"
)

// Tip is the newest entry that counts. An entry counts if it is the first to
// name the tip as its parent, so of two writers that saw the same tip only one
// wins, and a resent entry counts once. The zero Tip is an empty ledger.
type Tip struct {
	Pipeline string `json:"pipeline"`
	Round    int64  `json:"round"`
	Hash     string `json:"hash"`
	Position int64  `json:"position"`
}

// Empty reports whether there is no origin yet.
func (t Tip) Empty() bool { return t.Hash == "" }

// Hash names an entry's bytes.
func Hash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

// Stamp is a time as an entry holds it.
func Stamp(now time.Time) time.Time { return now.UTC().Truncate(time.Millisecond) }

// Seal makes an entry the tip's child and encodes it.
func (t Tip) Seal(entry *Entry, writer string, now time.Time) ([]byte, error) {
	entry.Version, entry.Parent, entry.Writer, entry.Time = Version, t.Hash, writer, Stamp(now)
	entry.Pipeline, entry.Round = t.Pipeline, t.Round
	if t.Empty() {
		entry.Pipeline = writer
	}
	if entry.Kind == Round {
		entry.Round++
	}
	return json.Marshal(entry)
}

// Follow judges the next record of the ledger. It gives the entry and the new
// tip, or a nil entry if the record lost.
func (t Tip) Follow(data []byte, position int64) (*Entry, Tip, error) {
	entry, err := Decode(data)
	if err != nil {
		return nil, t, fmt.Errorf("ledger position %d: %w", position, err)
	}
	want := t.Round
	if entry.Kind == Round {
		want++
	}
	switch {
	case entry.Kind == Origin && entry.Parent == "" && !t.Empty():
		return nil, t, nil
	case t.Empty() && (entry.Kind != Origin || entry.Parent != ""):
		return nil, t, fmt.Errorf("%w: it starts at round %d, so its beginning was deleted", ErrForeign, entry.Round)
	case !t.Empty() && entry.Pipeline != t.Pipeline:
		return nil, t, fmt.Errorf("%w: position %d belongs to pipeline %s, not %s", ErrForeign, position, entry.Pipeline, t.Pipeline)
	case entry.Parent == t.Hash && entry.Round == want:
		return entry, Tip{Pipeline: entry.Pipeline, Round: entry.Round, Hash: Hash(data), Position: position}, nil
	case entry.Parent != t.Hash && entry.Round <= want:
		return nil, t, nil
	default:
		return nil, t, fmt.Errorf("%w: position %d holds round %d after round %d, so an entry between was lost or changed",
			ErrForeign, position, entry.Round, t.Round)
	}
}
