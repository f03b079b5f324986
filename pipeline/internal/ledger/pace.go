package ledger

// Pace is what a pipeline has learned of when its clients send, by which one that is too
// quick does not start a round's deadline. Times are milliseconds, and a client is the
// hash that a Waiter has.
type Pace struct {
	// Usual is how long after the release the second client came, in two recent rounds.
	Usual [2]int64 `json:"usual,omitzero"`
	Timed Timed    `json:"timed,omitzero"`
	// Hasty has the clients whose start of a round has made two others miss it, oldest first.
	Hasty []Hasty `json:"hasty,omitempty"`
}

// Timed is the newest rounds that one client's deadlines closed. It was alone in all but the last.
type Timed struct {
	Starter uint32 `json:"starter"`
	From    int64  `json:"from"`
	To      int64  `json:"to"`
	// First and Second are when the last round's first two clients came. Second is 0 for none.
	First  int64 `json:"first"`
	Second int64 `json:"second,omitempty"`
	// Witness is a client that has missed a round by it. One is not enough, as it may be the faulty one.
	Witness uint32 `json:"witness,omitempty"`
}

// Hasty is a client whose update waits for a second one before the time runs.
type Hasty struct {
	Client uint32 `json:"client"`
	// Delay bounds the wait, so that a fleet which has shrunk to that client goes on.
	Delay int64 `json:"delay"`
}
