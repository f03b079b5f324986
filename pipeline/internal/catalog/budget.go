package catalog

import (
	"maps"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/time/rate"
)

// Requests for ids that turn out unknown: at once, and then in each second.
const (
	keyBurst, keyRate = 8, 1
	allBurst, allRate = 32, 4
	// Registries number schemas in sequence, so the nextIDs after the highest that is
	// known are likely to be real. They have a reserve that other ids cannot spend.
	nextIDs, nextRate = 32, 2
)

// A device may name real schemas of other topics, which would then stay in the ledger.
// Past these, only the ids of a topic's listing are taken.
const (
	maxSchemasOfKey = 32
	maxSchemas      = 1024
	maxTableSize    = 4 << 20
)

// budget bounds what records with new ids may ask of the registry.
type budget struct {
	all, next *rate.Limiter
	// keys has the shares that have been drawn on lately, and brought the number of
	// schemas that each key was first to name. Records with no key have one share together.
	keys    map[uint64]*rate.Limiter
	brought map[uint64]int
}

func newBudget() *budget {
	return &budget{
		all: rate.NewLimiter(allRate, allBurst), next: rate.NewLimiter(nextRate, nextIDs),
		keys: map[uint64]*rate.Limiter{}, brought: map[uint64]int{},
	}
}

// allowance is what one record may ask.
type allowance struct {
	key uint64
	// from pays for the request, and is nil if there may be none.
	from *rate.Limiter
	// overdrawn says that the record's own key has used up its share.
	overdrawn bool
}

func (a allowance) mayAsk() bool { return a.from != nil }

func (b *budget) allowance(now time.Time, key []byte, id int32, table *contents) allowance {
	a, keyed := allowance{key: xxh3.Hash(key)}, len(key) > 0
	share := b.keys[a.key]
	spent := share != nil && share.TokensAt(now) < 1
	a.overdrawn = keyed && (spent || b.brought[a.key] >= maxSchemasOfKey)
	switch {
	case a.overdrawn || len(table.list) >= maxSchemas || table.size >= maxTableSize:
	case !spent && b.all.TokensAt(now) >= 1:
		a.from = b.all
	case id > table.highest && id-table.highest <= nextIDs && b.next.TokensAt(now) >= 1:
		a.from = b.next
	}
	return a
}

// charge takes a request's cost, which is nothing in time if it found a schema.
func (b *budget) charge(now time.Time, a allowance, found bool) {
	if found {
		b.brought[a.key]++
		return
	}
	maps.DeleteFunc(b.keys, func(_ uint64, share *rate.Limiter) bool { return share.TokensAt(now) >= keyBurst })
	if b.keys[a.key] == nil {
		b.keys[a.key] = rate.NewLimiter(keyRate, keyBurst)
	}
	b.keys[a.key].AllowN(now, 1)
	a.from.AllowN(now, 1)
}
