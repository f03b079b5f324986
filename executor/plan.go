package executor

import "fmt"

const (
	wordSize = 8
	// usualLanes is what a plan allows for, since lanes show only as updates
	// arrive. Further lanes spill one by one once the budget is spent.
	usualLanes = 4
	// Below parallelRoundBytes a round is over before threads pay off.
	parallelRoundBytes = 8 << 20
	// maxSlice keeps a slice of a total in the second-level cache.
	maxSlice = 16 << 10
	// sliceCost is about what a thread holds per coordinate of its slice, in
	// the executor's buffers and the form's.
	sliceCost = 128
	// A small model gets small budgets, or many partitions or clients would make
	// the process hundreds of times the model's size.
	smallModelBytes  = 1 << 20
	smallModelBudget = 64 << 20
	smallModelGather = 8 << 20
)

type planKind string

const (
	inline   planKind = "inline"
	parallel planKind = "parallel"
	spilling planKind = "spilling"
)

// plan says how a round runs. It never changes the result.
type plan struct {
	kind        planKind
	reason      string
	updateBytes int64
	threads     int
	// slice is the most coordinates in one task.
	slice int
	// totalsOnDisk is set if no lane should keep its total in memory.
	totalsOnDisk bool
	// A lane's total, or a page of the gather log, stays in memory if all that the
	// factory has lent then comes to no more bytes than its budget.
	totalsBudget, gatherBudget int64
}

func choosePlan(l layout, clients int, options FactoryOptions) plan {
	p := plan{updateBytes: l.reducedBytes + l.gatheredBytes, threads: options.Threads, totalsBudget: options.Memory}
	// The rest is for reading the gather log back, and for the form's own work.
	p.gatherBudget = options.Memory / 4 * 3
	if p.updateBytes <= smallModelBytes {
		p.totalsBudget, p.gatherBudget = min(p.totalsBudget, smallModelBudget), min(p.gatherBudget, smallModelGather)
	}
	p.totalsOnDisk = int64(l.words)*wordSize*int64(min(max(clients, 1), usualLanes)) > options.Memory
	small := float64(p.updateBytes)*float64(clients) < parallelRoundBytes
	switch {
	case l.gatheredBytes > 0:
		p.kind, p.reason = spilling, "the rule needs every update"
	case p.totalsOnDisk:
		p.kind, p.reason = spilling, "the accumulators would not fit in memory"
	case options.Threads == 1:
		p.kind, p.reason = inline, "there is one thread"
	case small:
		p.kind, p.reason, p.threads = inline, "the round is small", 1
	default:
		p.kind, p.reason = parallel, "the round is large"
	}
	p.slice = alignSlice(min(options.Memory/int64(p.threads)/sliceCost, maxSlice))
	return p
}

func alignSlice(coordinates int64) int {
	return int(max(coordinates-coordinates%SliceAlignment, SliceAlignment))
}

// layout places a form's vectors in a lane's total and in a stored update.
type layout struct {
	vectors []placedVector
	// words is the length of a lane's total.
	words                       int
	reducedBytes, gatheredBytes int64
}

type placedVector struct {
	Vector
	// size is the bytes in an element, and width the words it has in a total.
	size, width int
	firstWord   int
	// firstByte counts among the reduced vectors, or among the gathered ones.
	firstByte int64
}

func newLayout(vectors []Vector) (layout, error) {
	l := layout{vectors: make([]placedVector, len(vectors))}
	for i, vector := range vectors {
		placed := placedVector{Vector: vector, size: vector.DType.Size(), firstWord: l.words}
		bytes := &l.gatheredBytes
		if vector.Reduction != nil {
			placed.width, bytes = vector.Reduction.Width(), &l.reducedBytes
		}
		if placed.size == 0 || vector.Len < 0 || (vector.Reduction != nil && placed.width < 1) {
			return layout{}, fmt.Errorf("the form's vector %d is impossible: %d elements of %s, %d words each",
				i, vector.Len, vector.DType, placed.width)
		}
		placed.firstByte = *bytes
		*bytes += int64(vector.Len * placed.size)
		l.words += vector.Len * placed.width
		l.vectors[i] = placed
	}
	return l, nil
}

// span is a slice of a reduced vector.
type span struct {
	*placedVector
	vector, start, end int
	// number is its place among all spans.
	number int
}

func (l layout) spans(slice int) []span {
	spans := make([]span, 0, len(l.vectors))
	for i := range l.vectors {
		vector := &l.vectors[i]
		for start := 0; vector.Reduction != nil && start < vector.Len; start += slice {
			spans = append(spans, span{vector, i, start, min(start+slice, vector.Len), len(spans)})
		}
	}
	return spans
}

func (s span) wordOffset() int { return s.firstWord + s.start*s.width }
func (s span) wordCount() int  { return (s.end - s.start) * s.width }

// of gives the span's part of a lane's total.
func (s span) of(total []float64) []float64 { return total[s.wordOffset():][:s.wordCount()] }
