package roster

import (
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// Unblock is the Client and the From of such an entry.
type Unblock struct {
	Client ledger.Client   `json:"client_id"`
	From   []ledger.Cursor `json:"from"`
}

func (u Unblock) covers(at ledger.Cursor) bool {
	return slices.ContainsFunc(u.From, func(from ledger.Cursor) bool { return from.Partition == at.Partition && at.Offset < from.Offset })
}

func (u Unblock) isBefore(cursors []ledger.Cursor) bool {
	return !slices.ContainsFunc(cursors, u.covers)
}

func (r *Roster) block(client ledger.Client) {
	if at, found := slices.BinarySearch(r.Blocked, client); !found {
		r.Blocked = slices.Insert(slices.Clip(r.Blocked), at, client)
	}
	r.Tasks = without(r.Tasks, func(task ledger.Task) bool { return task.Client == string(client) })
	r.Unblocked = without(r.Unblocked, func(ended Unblock) bool { return ended.Client == client })
}

func (r *Roster) unblock(client ledger.Client, from []ledger.Cursor) {
	r.Blocked = without(r.Blocked, func(other ledger.Client) bool { return other == client })
	if from != nil {
		r.Unblocked = append(slices.Clip(r.Unblocked), Unblock{client, from})
	}
}

// IsBlocked reports whether an operator has blocked a client.
func (r *Roster) IsBlocked(client string) bool {
	_, found := slices.BinarySearch(r.Blocked, ledger.Client(client))
	return found
}

// blocks reports whether a client is blocked, or sent a record before its block ended.
func (r *Roster) blocks(client string, at *ledger.Position) bool {
	return r.IsBlocked(client) || slices.ContainsFunc(r.Unblocked, func(ended Unblock) bool {
		return string(ended.Client) == client && ended.covers(ledger.Cursor{Partition: at.Partition.Value(), Offset: at.Offset})
	})
}
