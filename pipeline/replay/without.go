package replay

import (
	"log/slog"
	"maps"
	"slices"

	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

// leftOut is the check of Trial.Without. It has whether each client has had an update.
type leftOut map[string]bool

func newLeftOut(clients *Clients) leftOut {
	if clients == nil {
		return nil
	}
	l := leftOut{}
	for _, client := range *clients {
		l[client] = false
	}
	return l
}

func (l leftOut) checks() cut.Checks {
	if l == nil {
		return nil
	}
	return cut.Checks{l}
}

func (l leftOut) Allow(_ *ledger.Position, u *schemas.Update, _ bool) error {
	if _, named := l[string(u.ClientID)]; !named {
		return nil
	}
	l[string(u.ClientID)] = true
	return schemas.Reject(schemas.ReasonBlocked, "the trial leaves this client out")
}

func (leftOut) Count(*schemas.Update) {}

// warnOfAbsent keeps a mistyped id from clearing a suspect.
func (l leftOut) warnOfAbsent(logger *slog.Logger) {
	for _, client := range slices.Sorted(maps.Keys(l)) {
		if !l[client] {
			logger.Warn("a client that the trial leaves out counts in none of its rounds, so check the id", "client", client)
		}
	}
}
