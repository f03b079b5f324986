package ledger

// Intent fixes the batch of a secure round before the helper is asked for its masks, since two
// batches that differ by one device would reveal it. It carries the newest round's number.
const Intent Kind = "intent"

// Masking is what a round of secure aggregation has beside its positions.
type Masking struct {
	// Task is the task's hash, and Model the digest of the model that the round began with.
	Task  []byte `json:"task"`
	Model []byte `json:"model"`
	// Batch is the digest of the request to the helper. An abandoned round makes none.
	Batch []byte `json:"batch,omitempty"`
	// Answer is nil unless the helper gave the masks. Refused then says why it did not.
	Answer  *Answer `json:"answer,omitempty"`
	Refused string  `json:"refused,omitempty"`
}

// Answer lies between two positions of the store of answers.
type Answer struct {
	From int64 `json:"from"`
	End  int64 `json:"end"`
}

// StaysMasked reports whether the entry is of a secure round that had no answer.
func (e *Entry) StaysMasked() bool { return e.Masking != nil && e.Masking.Answer == nil }
