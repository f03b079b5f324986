package analytics

import "math"

// A private quantile comes from a tree of two histograms over the clamp: a coarse one, whose
// buckets are the nodes, and a fine one that splits each node into leaves. A rank then
// gathers the noise of a few nodes and leaves, and not of every leaf below it.
const (
	treeLevels = 2
	branches   = 16
	leaves     = branches * branches
	// The nodes come first.
	treeCells = branches + leaves
)

func addToTree(tree []int64, clamp Range, x float64, sign int64) {
	leaf := int(within(float64((x-clamp.Min)/(clamp.Max-clamp.Min)*leaves), 0, leaves-1))
	tree[leaf/branches] += sign
	tree[branches+leaf] += sign
}

// ranks counts the values below each edge of a leaf. Noise may make it fall.
type ranks [leaves + 1]float64

// ranksOf moves the leaves of each node alike, until they add up to it.
func ranksOf(tree []float64) *ranks {
	var r ranks
	for node, count := range tree[:branches] {
		own := tree[branches+node*branches:][:branches]
		for _, leaf := range own {
			count -= leaf
		}
		for i, leaf := range own {
			edge := node*branches + i
			r[edge+1] = r[edge] + leaf + float64(count/branches)
		}
	}
	return &r
}

// position is where a rank lies, in leaves. It measures all that is below the rank, so it rises
// with the rank even where the counts fall.
func (r *ranks) position(rank float64) (position float64) {
	for edge := range leaves {
		low, high := min(r[edge], r[edge+1]), max(r[edge], r[edge+1])
		if high < rank {
			position++
		} else if low < rank {
			position += (rank - low) / (high - low)
		}
	}
	return position
}

// shortfall is how far the count below a position is from a fraction of all values.
func shortfall(tree int, position, fraction float64) (slopes linear) {
	inside := min(int(position)/branches, branches-1)
	for node := range branches {
		slopes = append(slopes, term{tree + node, fraction - within(float64(position/branches)-float64(node), 0, 1)})
	}
	offset := position - float64(inside*branches)
	for i := range branches {
		slopes = append(slopes, term{tree + branches + inside*branches + i, float64(offset/branches) - within(offset-float64(i), 0, 1)})
	}
	return slopes
}

// quantile takes its error from the ranks that lie two standard errors to each side (Woodruff, 1952).
func (l *layout) quantile(tree int, clamp Range, fraction float64, cells []float64) estimate {
	r := ranksOf(cells[tree:])
	if math.Round(r[leaves]) < 1 {
		return null
	}
	rank, width := float64(fraction*r[leaves]), float64((clamp.Max-clamp.Min)/leaves)
	position := r.position(rank)
	missed := estimate{slopes: shortfall(tree, position, fraction)}
	reach := float64(2 * l.standardError(missed))
	moved := max(r.position(rank+reach)-position, position-r.position(rank-reach))
	value := within(clamp.Min+float64(position*width), clamp.Min, clamp.Max)
	// The values may lie anywhere in their leaf.
	return estimate{value: value, coarseness: width / 2}.plus(moved*width/reach, missed)
}
