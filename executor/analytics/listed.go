package analytics

import (
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// maxListedBytes bounds the keys of all queries, since the ledger records them.
const maxListedBytes = 128 << 10

// listKeys gives a private query its public groups: those of Keys, or the only one of a query that needs no threshold.
func (q *query) listKeys() error {
	switch {
	case len(q.Keys) > 0 && len(q.GroupBy) == 0:
		return schemas.BadSetting("keys", "needs group_by")
	case len(q.Keys) > q.MaxGroups:
		return schemas.BadSetting("keys", "lists %d groups, and max_groups is %d", len(q.Keys), q.MaxGroups)
	case len(q.GroupBy) == 0 && !q.selects():
		q.listed = []string{""}
	}
	seen := map[string]bool{}
	for i, cells := range q.Keys {
		setting := fmt.Sprintf("keys[%d]", i)
		if len(cells) != len(q.GroupBy) {
			return schemas.BadSetting(setting, "needs one value for each column of group_by, so %d and not %d", len(q.GroupBy), len(cells))
		}
		if slices.ContainsFunc(cells, func(cell string) bool { return len(cell) > schemas.MaxIDLength }) {
			return schemas.BadSetting(setting, "has a value of more than %d bytes, which is the limit", schemas.MaxIDLength)
		}
		key := listedKey(cells)
		if seen[key] {
			return schemas.BadSetting(setting, "%.80q is listed twice", cells)
		}
		seen[key] = true
		q.listed = append(q.listed, key)
	}
	slices.Sort(q.listed)
	return nil
}

func listedKey(cells []string) string {
	var key []byte
	for _, cell := range cells {
		key = appendCell(key, []byte(cell), true)
	}
	return string(key)
}

// unseenKeys names the listed groups with no device. Noise would hide from a reader that one is misspelt.
func (q *query) unseenKeys(t totals) (unseen []string) {
	for _, cells := range q.Keys {
		if t[listedKey(cells)] == nil {
			unseen = append(unseen, fmt.Sprintf("key %q of query %s", cells, q.Name))
		}
	}
	return unseen
}

func (p *plan) checkListedSize() error {
	size := 0
	for i, q := range p.queries {
		for _, key := range q.listed {
			size += len(key)
		}
		if size > maxListedBytes {
			return schemas.BadSetting(fmt.Sprintf("queries[%d].keys", i), "takes the keys of all queries to %d bytes; the limit is %d", size, maxListedBytes)
		}
	}
	return nil
}

// keyFor gives a row's key, or false if the query lists its groups and that is none of them.
func (q *query) keyFor(row []byte) (key string, counts bool) {
	if q.listed == nil {
		return string(row), true
	}
	at, found := slices.BinarySearch(q.listed, string(row))
	if !found {
		return "", false
	}
	return q.listed[at], true
}

// mostGroups is how many a device can count in.
func (q *query) mostGroups() int {
	if q.listed == nil {
		return q.GroupsPerClient
	}
	return min(q.GroupsPerClient, len(q.listed))
}
