package kafka

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/fedstreamer/streamer/cluster"
)

func TestSpreadIsEvenAndMovesLittle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		partitions := map[string][]int32{"b": {0}}
		for i := range rapid.Int32Range(1, 30).Draw(t, "partitions") {
			partitions["a"] = append(partitions["a"], i)
		}
		group := map[string]*Spread{}
		for range 12 {
			id := fmt.Sprint(rapid.IntRange(0, 7).Draw(t, "member"))
			leaving := group[id] != nil && len(group) > 1
			if leaving {
				delete(group, id)
			} else if group[id] == nil {
				group[id] = NewSpread()
			}
			members := map[string][]byte{}
			for id, member := range group {
				members[id] = member.UserData()
			}
			shares := NewSpread().Assign(members, partitions)

			var all []cluster.Partition
			var sizes []int
			for id, member := range group {
				before := flatten(member.held)
				member.Assigned(1, shares[id])
				after := <-member.Shares()
				all, sizes = append(all, after...), append(sizes, len(after))
				if len(after) < len(before) {
					require.False(t, leaving, "a departure takes nothing from the others")
					before, after = after, before
				}
				require.Subset(t, after, before, "a member only gains or only loses")
			}
			require.ElementsMatch(t, flatten(partitions), all)
			require.LessOrEqual(t, slices.Max(sizes)-slices.Min(sizes), 1)
		}
	})
}
