// Package ledger is the format of the ledger's entries, and the rule that
// decides which of them count.
package ledger

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Version is the format that this code writes, and the newest that it reads.
const Version = 3

// Kind says what an entry does.
type Kind string

// The kinds of entry.
const (
	// Origin starts a pipeline. It is round 0.
	Origin Kind = "origin"
	// Claim fences every earlier owner. It carries the newest round's number.
	Claim Kind = "claim"
	// Progress records how far the log has been read since the newest round, whose
	// number it carries.
	Progress Kind = "progress"
	// Round commits a round.
	Round Kind = "round"
)

// Cause says why a round closed.
type Cause string

// The causes.
const (
	Goal      Cause = "goal"
	Deadline  Cause = "deadline"
	End       Cause = "end"
	Abandoned Cause = "abandoned"
	Rollback  Cause = "rollback"
	// Reshape is a round in which an operator adds or drops variables.
	Reshape Cause = "reshape"
	// Watermark closes a window that enough devices have passed.
	Watermark Cause = "watermark"
	// LateRows gives a window again.
	LateRows Cause = "late_rows"
	// Played closes a window because the pipeline that its records were played from did.
	Played Cause = "played"
)

// Entry is one record of the ledger, stored as JSON.
type Entry struct {
	Version  int       `json:"version"`
	Kind     Kind      `json:"kind"`
	Round    int64     `json:"round"`
	Time     time.Time `json:"time"`
	Pipeline string    `json:"pipeline"`
	// Writer is random for each term, so that no two writers make equal bytes.
	Writer string `json:"writer"`
	// Parent is the hash of the entry that this one must directly follow.
	Parent string `json:"parent,omitempty"`

	Cause Cause `json:"cause,omitempty"`
	// Digest covers the released value, or in an origin the initial model.
	Digest     string                   `json:"digest,omitempty"`
	Stats      map[string]any           `json:"stats,omitempty"`
	Rejected   map[schemas.Reason]int64 `json:"rejected,omitempty"`
	Admitted   []*Admitted              `json:"admitted,omitempty"`
	Resume     Resume                   `json:"resume,omitzero"`
	Waiting    WaitingChange            `json:"waiting,omitzero"`
	Unfinished Unfinished               `json:"unfinished,omitzero"`
	Windows    *Windows                 `json:"windows,omitempty"`
	Schema     []schemas.Spec           `json:"schema,omitempty"`
	SchemaFrom string                   `json:"schema_from,omitempty"`
	Rounds     json.RawMessage          `json:"rounds,omitempty"`
	Rule       json.RawMessage          `json:"rule,omitempty"`
	Columns    json.RawMessage          `json:"columns,omitempty"`
	Arithmetic int                      `json:"arithmetic,omitempty"`
	// Reading is the reading.Version of a round. Version 1 wrote none.
	Reading int `json:"reading,omitempty"`

	// Pace is nil if it is as the entry before left it.
	Pace *Pace `json:"pace,omitempty"`

	// RecordSchemas has those that were taken since the entry before.
	RecordSchemas []RecordSchema `json:"record_schemas,omitempty"`
	// Start is the source.start that gave an origin's or a claim's cursors, unless that is earliest.
	Start string `json:"start,omitempty"`
	// Adapter is the scale of a LoRA adapter, in the origin or the first claim that knew it.
	Adapter string `json:"adapter,omitempty"`

	// ReadWith is a hash of the settings under which progress was made.
	ReadWith string `json:"read_with,omitempty"`

	// ModelSum is the ModelChecksum of the released model, for sinks that hold nothing else.
	ModelSum uint32 `json:"model_sum,omitempty"`

	// Privacy is set in every round from the first that spent any.
	Privacy *Privacy `json:"privacy,omitempty"`
	// Participants lists the devices that a round with a cap charged, as privacy.Charge does.
	Participants []byte `json:"participants,omitempty"`

	// Periods has the bounds, in Unix milliseconds, of the periods of privacy that a window lies in.
	Periods []int64 `json:"periods,omitempty"`

	// Checkpoint is the history after this entry, if retention has removed or may soon
	// remove updates that it follows from.
	Checkpoint []byte `json:"checkpoint,omitempty"`
	// LostFrom is the first of the rounds before this entry that were passed over, since they
	// could not be folded again. Only its Checkpoint then says what the history is.
	LostFrom int64 `json:"lost_from,omitempty"`

	// Masking is set in a round of secure aggregation, and Intended in its intent.
	Masking  *Masking `json:"masking,omitempty"`
	Intended *Entry   `json:"intended,omitempty"`

	// Restored is set in a rollback and in a reshape, and Reshaped only in the latter.
	Restored *Restored `json:"restored,omitempty"`
	Reshaped *Reshaped `json:"reshaped,omitempty"`

	Direction

	// Bytes is what Decode was given, and lasts no longer than that.
	Bytes []byte `json:"-"`
}

// Privacy is the budget after a round.
type Privacy struct {
	// Spent is the most that any device has lost, and InPeriod the most in one period.
	Spent    Cost `json:"spent"`
	InPeriod Cost `json:"in_period,omitzero"`
	// Secret is the fingerprint of the secret that last keyed any noise.
	Secret string `json:"secret"`
}

// Cost converts to privacy.Cost. It is a type of its own so that devices, which
// read the ledger, do not link the executor.
type Cost struct {
	MuSquared float64 `json:"mu_squared"`
	Delta     float64 `json:"delta,omitempty"`
	Pure      float64 `json:"pure,omitempty"`
}

// SavedModel stands for the round in a rollback that returns to none.
const SavedModel = -1

// Restored is the state that a rollback returns to. The entry holds it whole,
// because retention may later remove what it was rebuilt from.
type Restored struct {
	// Round is SavedModel if the state was made from a model file.
	Round int64  `json:"round"`
	State []byte `json:"state,omitempty"`
}

// Reshaped names the variables in which a reshape's state differs from that of the round before.
type Reshaped struct {
	Added   []string `json:"added"`
	Dropped []string `json:"dropped"`
}

// Resume is where reading goes on after an entry.
type Resume struct {
	Cursors []Cursor `json:"cursors,omitempty"`
	// Unfinished is the whole index. Only checkpoints and entries of version 1 have it.
	Unfinished []ChunkSet `json:"unfinished,omitempty"`
}

// Cursor is the first unread row of a partition.
type Cursor struct {
	sources.Partition
	Offset int64 `json:"offset"`
	Row    int   `json:"row,omitempty"`
	// Last tells this partition from a new one of the same name.
	Last Fingerprint `json:"last,omitzero"`
}

// Fingerprint identifies a record that was read.
type Fingerprint struct {
	Offset int64  `json:"offset"`
	Hash   uint32 `json:"hash"`
}

// WaitingChange is what a round did to the index of waiting updates.
type WaitingChange struct {
	// Taken counts the updates that left the front of the queue.
	Taken int `json:"taken,omitempty"`
	// Added is an EncodeWaiters list, numbered by the entry's cursors.
	Added []byte `json:"added,omitempty"`
	// Devices has the Device of each of those, as four little-endian bytes.
	Devices []byte `json:"devices,omitempty"`
}

// Count is the number of admitted updates.
func (e *Entry) Count() int {
	count := 0
	for _, admitted := range e.Admitted {
		count += admitted.Count()
	}
	return count
}

// StandsAlone reports whether the entry is a rollback to a saved model, or a reshape. Later
// rounds then need nothing that only the updates of earlier ones could tell.
func (e *Entry) StandsAlone() bool {
	return e.Restored != nil && (e.Restored.Round == SavedModel || e.Reshaped != nil)
}

// Settings reads a round's Rounds.
func (e *Entry) Settings() (settings rounds.Settings, err error) {
	if err := json.Unmarshal(e.Rounds, &settings); err != nil {
		return settings, fmt.Errorf("the settings of round %d: %w", e.Round, err)
	}
	return settings, nil
}

// ErrForeign marks a ledger that this pipeline cannot have written.
var ErrForeign = errors.New("foreign ledger")

// Decode reads an entry.
func Decode(data []byte) (*Entry, error) {
	entry := Entry{Bytes: data}
	err := json.Unmarshal(data, &entry)
	switch {
	case entry.Version > Version:
		return nil, fmt.Errorf("the ledger has format version %d and this Streamer reads up to %d: upgrade Streamer", entry.Version, Version)
	case err != nil, entry.Version < 1, entry.Pipeline == "", !entry.isWellFormed():
		return nil, fmt.Errorf("%w: it holds a record that is not a ledger entry", ErrForeign)
	}
	return &entry, nil
}

func (e *Entry) isWellFormed() bool {
	switch e.Kind {
	case Evaluation:
		return e.Evaluated != nil
	case Intent:
		return e.Intended != nil && e.Intended.Masking != nil
	case Promotion:
		return e.Promoted != nil
	default:
		return e.Kind.Directs() || slices.Contains([]Kind{Origin, Claim, Progress, Round}, e.Kind)
	}
}

// Unfinished is what a round did to the index of unfinished values.
type Unfinished struct {
	// Done lists those that left it. One may come again in Heard.
	Done []SetName `json:"done,omitempty"`
	// Heard lists those of which a chunk was read, the most recent last. Each has
	// only its new Offsets.
	Heard []ChunkSet `json:"heard,omitempty"`
}

// SetName tells chunked values apart.
type SetName struct {
	sources.Partition
	// Identity is a hash of the key, id, checksum and chunk count.
	Identity string `json:"identity"`
}

// ChunkSet is a chunked value of which only some chunks have been read.
type ChunkSet struct {
	SetName
	Client string `json:"client,omitempty"`
	Count  int    `json:"count"`
	Size   int64  `json:"size"`
	// Offsets maps a chunk's number, from 1, to where it is.
	Offsets map[int]int64 `json:"offsets"`
}
