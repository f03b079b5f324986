package masking

import (
	"bytes"
	"crypto/sha256"
	"slices"
)

// The helper's routes. Each takes a Request by POST, as JSON.
const (
	// SealsRoute answers with Opened. It spends and records nothing.
	SealsRoute = "/v1/seals"
	// BatchRoute answers with the bytes of a Vector: the sum of the masks, less any noise.
	BatchRoute = "/v1/batch"
)

// MaxSeals is the most reports in a request to SealsRoute.
const MaxSeals = 1000

// Request is what a leader sends.
type Request struct {
	// Task is its Hash.
	Task Bytes `json:"task"`
	// Round is the open round.
	Round int64 `json:"round"`
	// Answered is the newest round that the leader has had an answer for, or 0. A helper
	// that knows of none so new has lost its state, and retires its key.
	Answered int64    `json:"answered"`
	Reports  []Report `json:"reports"`
}

// Batch identifies the task, the round and the set of reports.
func (r *Request) Batch() Digest {
	hashes := make([]Digest, len(r.Reports))
	for i, report := range r.Reports {
		hashes[i] = report.Hash()
	}
	slices.SortFunc(hashes, func(a, b Digest) int { return bytes.Compare(a[:], b[:]) })
	f := fields(nil).text("streamer batch").bytes(r.Task).number(r.Round)
	for _, hash := range hashes {
		f = f.bytes(hash[:])
	}
	return sha256.Sum256(f)
}

// Opened says which seals open.
type Opened struct {
	// Problems has a sentence for each report, which is empty if it may join a batch.
	Problems []string `json:"problems"`
	// Newest is the newest round that the helper has answered, or 0.
	Newest int64 `json:"newest"`
}

// The problems of a report that opens, and would have its batch refused even so.
const (
	ProblemReused  = "it has been in a batch already"
	ProblemCapped  = "its client has reached max_participations in the helper's account"
	ProblemResting = "its client must sit out more batches, by min_separation in the helper's account"
)

// Refusal is the body of an answer that is not 200.
type Refusal struct {
	Reason Reason `json:"reason"`
	Detail string `json:"error"`
}

func (r *Refusal) Error() string { return "the helper refuses: " + r.Detail }

// Reason is why a helper refuses.
type Reason string

// After these, asking again may succeed.
const (
	Unauthorized Reason = "unauthorized"
	Busy         Reason = "busy"
	Failed       Reason = "failed"
)

// These concern the helper as a whole.
const (
	OtherTask Reason = "other_task"
	Retired   Reason = "retired"
)

// These concern one batch, which is then never answered.
const (
	Malformed    Reason = "malformed"
	BatchSize    Reason = "batch_size"
	SameClient   Reason = "same_client"
	BadSeal      Reason = "bad_seal"
	OutOfRound   Reason = "out_of_round"
	MixedModels  Reason = "mixed_models"
	ReportReused Reason = "report_reused"
	RoundClosed  Reason = "round_closed"
	Capped       Reason = "capped"
	Resting      Reason = "resting"
	BudgetSpent  Reason = "budget_spent"
)
