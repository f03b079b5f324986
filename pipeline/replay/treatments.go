package replay

import (
	"cmp"
	"slices"
	"unique"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

const (
	counted    = "counted"
	notCounted = "not counted"
)

// treatments notes what became of each update of one round.
type treatments struct {
	updates map[updatePlace]treatment
	// explained is keyed by client, since each counts at most once.
	explained map[string]string
}

type updatePlace struct {
	partition unique.Handle[sources.Partition]
	offset    int64
	row       int
}

type treatment struct{ client, outcome string }

func newTreatments() *treatments {
	return &treatments{updates: map[updatePlace]treatment{}, explained: map[string]string{}}
}

// Trace implements fold.Tracer.
func (t *treatments) Trace(at ledger.Position, client []byte, why *schemas.Rejection) {
	outcome := counted
	if why != nil {
		outcome = string(why.Reason)
	}
	t.updates[updatePlace{at.Partition, at.Offset, at.Row}] = treatment{ledger.ClientText(client), outcome}
}

// Explain implements fold.Tracer.
func (t *treatments) Explain(client []byte, how string) {
	name := ledger.ClientText(client)
	if earlier := t.explained[name]; earlier != "" {
		how = earlier + ", " + how
	}
	t.explained[name] = how
}

func (t *treatments) of(at updatePlace) (outcome string, took bool) {
	noted, found := t.updates[at]
	if noted.outcome == counted {
		return cmp.Or(t.explained[noted.client], counted), true
	} else if found {
		return noted.outcome, false
	}
	return notCounted, false
}

func differences(production, trial *treatments) []Difference {
	var all []Difference
	check := func(at updatePlace, client string) {
		was, tookThen := production.of(at)
		now, tookNow := trial.of(at)
		if was != now && (tookThen || tookNow) {
			all = append(all, Difference{at.partition.Value(), at.offset, at.row, client, was, now})
		}
	}
	for at, noted := range production.updates {
		check(at, noted.client)
	}
	for at, noted := range trial.updates {
		if _, checked := production.updates[at]; !checked {
			check(at, noted.client)
		}
	}
	slices.SortFunc(all, func(a, b Difference) int {
		return cmp.Or(a.Compare(b.Partition), cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Row, b.Row))
	})
	return all
}
