package kafka

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/cluster"
)

// Spread is a Strategy that shares partitions evenly, and moves as few as it can.
type Spread struct {
	held   map[string][]int32
	shares chan []cluster.Partition
}

// NewSpread makes a Spread for one Member.
func NewSpread() *Spread { return &Spread{shares: make(chan []cluster.Partition, 1)} }

// Shares gives the member's newest share after each rebalance, sorted.
func (s *Spread) Shares() <-chan []cluster.Partition { return s.shares }

// Name carries the version of the user data.
func (*Spread) Name() string { return "streamer-spread-v1" }

// UserData lists the partitions that this member holds.
func (s *Spread) UserData() []byte {
	// Strings and numbers always encode.
	data, _ := json.Marshal(s.held)
	return data
}

// Assign leaves each member what it holds, up to an even share.
func (*Spread) Assign(members map[string][]byte, partitions map[string][]int32) map[string]Assignment {
	type holder struct {
		id          string
		held, share []cluster.Partition
		quota       int
	}
	var holders []holder
	for id, userData := range members {
		var held map[string][]int32
		// A member that cannot be understood holds nothing.
		_ = json.Unmarshal(userData, &held)
		holders = append(holders, holder{id: id, held: flatten(held)})
	}
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Or(len(b.held)-len(a.held), cmp.Compare(a.id, b.id)) })

	all, free := flatten(partitions), map[cluster.Partition]bool{}
	for _, partition := range all {
		free[partition] = true
	}
	take := func(h *holder, wanted []cluster.Partition) {
		for _, partition := range wanted {
			if len(h.share) < h.quota && free[partition] {
				h.share, free[partition] = append(h.share, partition), false
			}
		}
	}
	for i := range holders {
		holders[i].quota = (len(all) + len(holders) - 1 - i) / len(holders)
		take(&holders[i], holders[i].held)
	}
	assignments := map[string]Assignment{}
	for _, h := range holders {
		take(&h, all)
		byTopic := map[string][]int32{}
		for _, partition := range h.share {
			byTopic[partition.Topic] = append(byTopic[partition.Topic], partition.Index)
		}
		assignments[h.id] = Assignment{Partitions: byTopic}
	}
	return assignments
}

// Assigned replaces any share that has not been taken from Shares yet.
func (s *Spread) Assigned(_ int32, share Assignment) {
	s.held = share.Partitions
	select {
	case <-s.shares:
	default:
	}
	s.shares <- flatten(share.Partitions)
}

// Alive does nothing: a share gives no right that could lapse.
func (*Spread) Alive(time.Time) {}

func flatten(partitions map[string][]int32) (flat []cluster.Partition) {
	for _, topic := range slices.Sorted(maps.Keys(partitions)) {
		for _, partition := range slices.Sorted(slices.Values(partitions[topic])) {
			flat = append(flat, cluster.Partition{Topic: topic, Index: partition})
		}
	}
	return flat
}
