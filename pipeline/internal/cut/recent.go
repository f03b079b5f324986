package cut

import (
	"errors"
	"sort"

	"github.com/fedstreamer/streamer/internal/format/cursor"
)

// recentIDs remembers the updates that counted in the last few rounds. Forgotten
// ones stay in the index until it is full, which is cheaper than removing each.
type recentIDs struct {
	// rounds is oldest first.
	rounds []recentRound
	count  int
	index  index
}

type recentRound struct {
	// ids never changes, so checkpoints share it.
	ids IDs
	// first is the index's number for the first of them.
	first int
}

func (r *recentIDs) has(id ID) bool {
	return r.index.has(id, func(number int) bool {
		after := sort.Search(len(r.rounds), func(i int) bool { return r.rounds[i].first > number })
		return after > 0 && r.rounds[after-1].ids.at(number-r.rounds[after-1].first) == id
	})
}

// push adds a round, whose list it keeps, and forgets all but the newest keep.
func (r *recentIDs) push(ids IDs, keep int64) {
	if spare := cap(ids) - len(ids); spare > len(ids)/8 {
		ids = ids.withRoom(ids.len())
	}
	r.rounds, r.count = append(r.rounds, recentRound{ids, r.index.added}), r.count+ids.len()
	for int64(len(r.rounds)) > keep {
		r.count -= r.rounds[0].ids.len()
		r.rounds[0] = recentRound{}
		r.rounds = r.rounds[1:]
	}
	if ids.len() > r.index.room() {
		r.reindex()
	} else {
		r.index.addAll(ids)
	}
}

func (r *recentIDs) reindex() {
	r.index.reset(r.count)
	for i := range r.rounds {
		r.rounds[i].first = r.index.added
		r.index.addAll(r.rounds[i].ids)
	}
}

// save gives a list with each round's bytes.
func (r *recentIDs) save() any {
	saved := make([]any, len(r.rounds))
	for i, round := range r.rounds {
		saved[i] = []byte(round.ids)
	}
	return saved
}

var errDamagedIDs = errors.New("the list of update ids is damaged")

func (r *recentIDs) load(saved any) (err error) {
	rounds, _ := saved.([]any)
	if joined, isJoined := saved.([]byte); isJoined {
		if rounds, err = splitRounds(joined); err != nil {
			return err
		}
	}
	for _, round := range rounds {
		data, isBytes := round.([]byte)
		if !isBytes || len(data)%idSize != 0 {
			return errDamagedIDs
		}
		// Without a copy, one round would keep the whole checkpoint in memory.
		ids := IDs(data).withRoom(len(data) / idSize)
		r.rounds, r.count = append(r.rounds, recentRound{ids: ids}), r.count+ids.len()
	}
	r.reindex()
	return nil
}

// splitRounds reads checkpoint version 1, which has each round as a uvarint
// count and that many IDs.
func splitRounds(data []byte) (rounds []any, err error) {
	in := cursor.New(data)
	for in.Len() > 0 {
		count := min(in.Uvarint(), uint64(len(data)))
		rounds = append(rounds, in.Take(int64(count)*idSize))
	}
	if in.Failed() {
		return nil, errDamagedIDs
	}
	return rounds, nil
}
