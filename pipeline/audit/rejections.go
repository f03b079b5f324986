package audit

import (
	"container/list"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/text"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/sources"
)

const (
	// maxDetail bounds the memory of a remembered rejection.
	maxDetail = 300
	// A client that holds more than one in so many of the rejections gives up its own.
	clientShares = 100
	// blockOffsets is how many offsets one block of dropped covers.
	blockOffsets = 1024
)

// rejections remembers a bounded number of rejections, and which records had the rest.
type rejections struct {
	keep   int
	byRows map[rows]*rejection
	// ranges has those that stand for several rows, by their record's row 0.
	ranges map[Position][]*rejection
	// byAge and each of byClient start with the oldest.
	byAge    list.List
	byClient map[string][]*rejection
	// large lists the clients that hold more than their share.
	large []string

	// dropped has a bit for each record whose rejection gave way, so that the
	// updates between them are still known to wait. blocks lists its keys, oldest first.
	dropped map[Position]*[blockOffsets / 8]byte
	blocks  []Position
	// horizon is the offset before which not even that is known.
	horizon map[sources.Partition]int64
}

// rows are those of one record from a position to last, which is 0 for a single row.
type rows struct {
	Position
	last int
}

type rejection struct {
	rows
	count  int
	client string
	fate   Fate
	age    *list.Element
}

func newRejections(keep int) *rejections {
	return &rejections{
		keep: keep, byRows: map[rows]*rejection{}, ranges: map[Position][]*rejection{}, byClient: map[string][]*rejection{},
		dropped: map[Position]*[blockOffsets / 8]byte{}, horizon: map[sources.Partition]int64{},
	}
}

func (p Position) record() Position { return Position{p.Partition, p.Offset, 0} }

func (p Position) bit() (block Position, index int64, mask byte) {
	within := p.Offset & (blockOffsets - 1)
	return Position{p.Partition, p.Offset - within, 0}, within / 8, 1 << (within % 8)
}

func (r *rejections) add(rejected *store.Rejected) {
	at := rows{Position{rejected.Partition, rejected.Offset, rejected.Row}, rejected.LastRow}
	fate := Fate{Status: Rejected, Round: rejected.Round, Reason: rejected.Reason, Detail: text.Clip(rejected.Detail, maxDetail)}
	if repeated := r.byRows[at]; repeated != nil {
		repeated.count, repeated.fate = rejected.Count, fate
		return
	}
	added := &rejection{rows: at, count: rejected.Count, client: rejected.ClientID, fate: fate}
	r.byRows[at], added.age = added, r.byAge.PushBack(added)
	if at.last > 0 {
		r.ranges[at.record()] = append(r.ranges[at.record()], added)
	}
	r.byClient[added.client] = append(r.byClient[added.client], added)
	if len(r.byClient[added.client]) == r.share()+1 {
		r.large = append(r.large, added.client)
	}
	if len(r.byRows) > r.keep {
		r.dropOldestOf(r.largest())
	}
}

func (r *rejections) share() int { return max(r.keep/clientShares, 1) }

// largest gives the client with the oldest rejection if none is past its share.
func (r *rejections) largest() string {
	if len(r.large) == 0 {
		return r.byAge.Front().Value.(*rejection).client
	}
	return slices.MaxFunc(r.large, func(a, b string) int { return len(r.byClient[a]) - len(r.byClient[b]) })
}

func (r *rejections) dropOldestOf(client string) {
	held := r.byClient[client]
	oldest := held[0]
	held[0], r.byClient[client] = nil, held[1:]
	switch len(held) - 1 {
	case 0:
		delete(r.byClient, client)
	case r.share():
		r.large = slices.DeleteFunc(r.large, func(other string) bool { return other == client })
	}
	delete(r.byRows, oldest.rows)
	r.byAge.Remove(oldest.age)
	if record := oldest.record(); oldest.last > 0 {
		r.ranges[record] = slices.DeleteFunc(r.ranges[record], func(other *rejection) bool { return other == oldest })
		if len(r.ranges[record]) == 0 {
			delete(r.ranges, record)
		}
	}
	r.markDropped(oldest.Position)
}

func (r *rejections) markDropped(at Position) {
	block, index, mask := at.bit()
	if r.dropped[block] == nil {
		r.dropped[block], r.blocks = new([blockOffsets / 8]byte), append(r.blocks, block)
	}
	r.dropped[block][index] |= mask
	if len(r.blocks) > r.keep {
		oldest := r.blocks[0]
		r.blocks = r.blocks[1:]
		delete(r.dropped, oldest)
		r.forgetBefore(oldest.Partition, oldest.Offset+blockOffsets)
	}
}

func (r *rejections) forgetBefore(partition sources.Partition, offset int64) {
	r.horizon[partition] = max(r.horizon[partition], offset)
}

// find gives the fate of an update that is in no round.
func (r *rejections) find(at Position) Fate {
	if single := r.byRows[rows{at, 0}]; single != nil {
		return single.fate
	}
	block, index, mask := at.bit()
	bits := r.dropped[block]
	unknown := at.Offset < r.horizon[at.Partition] || (bits != nil && bits[index]&mask != 0)
	for _, several := range r.ranges[at.record()] {
		switch {
		case at.Row < several.Row || at.Row > several.last:
		case at.Row == several.Row || at.Row == several.last || several.count == several.last-several.Row+1:
			// The round and the detail are those of only one of the rows.
			detail := fmt.Sprintf("one of %d rows of its record, such as: %s", several.count, several.fate.Detail)
			return Fate{Status: Rejected, Reason: several.fate.Reason, Detail: detail}
		default:
			unknown = true
		}
	}
	if unknown {
		return Fate{Status: Unknown}
	}
	return Fate{Status: Waiting}
}
