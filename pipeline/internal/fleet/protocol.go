// Package fleet spreads a round's reading and folding over workers.
//
// Workers read, check and fold the updates, but decide nothing. They tell the
// coordinator who sent each update and whether it is sound. The coordinator runs
// the ordinary admission on those summaries, and grants each partition the
// positions to fold. So a round holds exactly what one process would admit, and
// since every message speaks of positions in the log, any may be lost, repeated
// or answered by the wrong worker without harm.
package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// protocolVersion covers the layout of summaries too.
const protocolVersion int64 = 3

// The kinds of message.
const (
	kindBrief = "brief"
	// A read or a join asks for summaries, which an answer brings.
	kindRead   = "read"
	kindJoin   = "join"
	kindAnswer = "answer"
	// A grant adds positions to a fold. The closing one asks for its partial.
	kindGrant   = "grant"
	kindPartial = "partial"
	// A list of schemas is for every worker.
	kindSchemas = "schemas"
	// A hello asks for everything about some partitions again.
	kindHello = "hello"
)

// Stage orders the rounds that coordinators have opened. A paused coordinator
// that wakes has an earlier one than its successor.
type Stage struct {
	Pipeline string `json:"pipeline"`
	// Term is the ledger position of the coordinator's claim.
	Term  int64 `json:"term"`
	Round int64 `json:"round"`
	// BriefAt is a position at or shortly before the round's brief.
	BriefAt int64 `json:"brief_at"`
}

func (s Stage) sameTerm(other Stage) bool {
	return s.Pipeline == other.Pipeline && s.Term == other.Term
}

func (s Stage) before(other Stage) bool {
	return s.Pipeline == other.Pipeline && (s.Term < other.Term || (s.Term == other.Term && s.Round < other.Round))
}

// message is a JSON header and a value tree.
type message struct {
	Kind      string            `json:"kind"`
	Stage     Stage             `json:"stage,omitzero"`
	Partition sources.Partition `json:"at,omitzero"`
	// Question pairs an answer with its read or join.
	Question string `json:"question,omitempty"`

	Offset   int64          `json:"offset,omitempty"`
	MaxBytes int            `json:"max_bytes,omitempty"`
	WaitMS   int64          `json:"wait_ms,omitempty"`
	Chunks   *ledger.Chunks `json:"chunks,omitempty"`
	Admitted bool           `json:"admitted,omitempty"`

	// Before counts the updates that were granted before Positions.
	Before    int              `json:"before,omitempty"`
	Positions *ledger.Admitted `json:"positions,omitempty"`
	Closing   bool             `json:"closing,omitempty"`

	Worker     string              `json:"worker,omitempty"`
	Partitions []sources.Partition `json:"partitions,omitempty"`
	Failure    *failure            `json:"failure,omitempty"`

	Settings *settings `json:"settings,omitempty"`

	// SchemaCount is how many of the term's Schemas an order needs.
	SchemaCount int                   `json:"schema_count,omitempty"`
	Schemas     []ledger.RecordSchema `json:"schemas,omitempty"`

	body any
}

// readsAhead tells a feed's read from a question that holds the pipeline up.
func (m message) readsAhead() bool { return m.WaitMS > 0 }

func (m message) linger(ifAhead time.Duration) time.Duration {
	if m.readsAhead() {
		return ifAhead
	}
	return atOnce
}

// settings are the coordinator's, which workers use in place of their own.
type settings struct {
	Rule       json.RawMessage `json:"rule"`
	Rounds     json.RawMessage `json:"rounds"`
	Columns    json.RawMessage `json:"columns"`
	Arithmetic int             `json:"arithmetic"`
	Reading    int             `json:"reading"`
	// Schemas says that records may have them.
	Schemas bool `json:"schemas,omitempty"`
	// MaxExpansion is that of fold.Limits.
	MaxExpansion int `json:"max_expansion"`
}

// writeBundle writes messages as one value of the Exchange.
func writeBundle(w io.Writer, messages []message) error {
	headers, err := json.Marshal(messages)
	if err != nil {
		return err
	}
	bodies := make([]any, len(messages))
	for i, m := range messages {
		bodies[i] = m.body
	}
	return valuecodec.Write(w, map[string]any{"version": protocolVersion, "headers": headers, "bodies": bodies})
}

// readBundle gives messages whose bodies point into data.
func readBundle(data []byte) (messages []message, err error) {
	tree, err := valuecodec.Read(data)
	if err != nil {
		return nil, fmt.Errorf("a topic between the coordinator and its workers holds a foreign record: %w", err)
	}
	parts, _ := tree.(map[string]any)
	if version, _ := parts["version"].(int64); version != protocolVersion {
		return nil, fmt.Errorf("a message has protocol version %d and this Streamer has %d: run one release on the coordinator and all workers",
			version, protocolVersion)
	}
	headers, _ := parts["headers"].([]byte)
	bodies, _ := parts["bodies"].([]any)
	if err := json.Unmarshal(headers, &messages); err != nil {
		return nil, err
	}
	if len(messages) != len(bodies) {
		return nil, fmt.Errorf("a message has %d headers and %d bodies", len(messages), len(bodies))
	}
	for i := range messages {
		messages[i].body = bodies[i]
	}
	return messages, nil
}

// failure carries the errors that are about the log, not about a worker.
type failure struct {
	Text       string                   `json:"text"`
	Rejection  *schemas.Rejection       `json:"rejection,omitempty"`
	OutOfRange *sources.OutOfRangeError `json:"out_of_range,omitempty"`
	// Marks names one of the relayed errors.
	Marks string `json:"marks,omitempty"`
}

// failureOf gives nil for any other error.
func failureOf(err error) *failure {
	f := &failure{Text: err.Error()}
	for _, mark := range relayed {
		if errors.Is(err, mark) {
			f.Marks = mark.Error()
			return f
		}
	}
	if errors.As(err, &f.Rejection) || errors.As(err, &f.OutOfRange) {
		return f
	}
	return nil
}

func (f *failure) Error() string { return f.Text }

func (f *failure) Unwrap() error {
	switch {
	case f.Rejection != nil:
		return f.Rejection
	case f.OutOfRange != nil:
		return f.OutOfRange
	}
	for _, mark := range relayed {
		if mark.Error() == f.Marks {
			return mark
		}
	}
	return nil
}
