package training

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// copies holds each client's latest copy of an on-read variable, and is the
// schemas.Reference that combines them.
//
// It never changes. A round adds a layer, and merges layers of similar size,
// so that states share most of their layers and a copy moves O(log n) times.
type copies struct {
	variable   *variable
	aggregator preparer
	// initial is the value while no client has a copy.
	initial []byte
	// layers has the newest last. Each is sorted by client.
	layers   [][]clientCopy
	arrivals int64

	once     sync.Once
	combined []byte
	err      error
}

type clientCopy struct {
	client string
	// arrival ranks clients by their first copy: by round, then in fold order.
	arrival int64
	data    []byte
}

// with adds a round's copies, given in fold order. It takes over the slice.
func (c *copies) with(round []clientCopy) *copies {
	if len(round) == 0 {
		return c
	}
	next := &copies{variable: c.variable, aggregator: c.aggregator, initial: c.initial, arrivals: c.arrivals + int64(len(round))}
	for i := range round {
		round[i].arrival = c.arrivals + int64(i)
	}
	slices.SortStableFunc(round, func(a, b clientCopy) int { return strings.Compare(a.client, b.client) })
	top, below := mergeLayers(nil, round), c.layers
	for len(below) > 0 && len(below[len(below)-1]) <= 2*len(top) {
		top, below = mergeLayers(below[len(below)-1], top), below[:len(below)-1]
	}
	next.layers = append(slices.Clone(below), top)
	return next
}

// mergeLayers keeps each client's first arrival and last data.
func mergeLayers(older, newer []clientCopy) []clientCopy {
	merged := make([]clientCopy, 0, len(older)+len(newer))
	for len(older)+len(newer) > 0 {
		from := &newer
		if len(newer) == 0 || (len(older) > 0 && older[0].client <= newer[0].client) {
			from = &older
		}
		next := (*from)[0]
		*from = (*from)[1:]
		if last := len(merged) - 1; last >= 0 && merged[last].client == next.client {
			merged[last].data = next.data
		} else {
			merged = append(merged, next)
		}
	}
	return merged
}

// latest gives one copy per client, in order of arrival.
func (c *copies) latest() []clientCopy {
	var all []clientCopy
	for _, layer := range slices.Backward(c.layers) {
		all = mergeLayers(layer, all)
	}
	slices.SortFunc(all, func(a, b clientCopy) int { return cmp.Compare(a.arrival, b.arrival) })
	return all
}

func saveCopies(all []clientCopy) any {
	clients, data := []any{}, []any{}
	for _, held := range all {
		clients, data = append(clients, []byte(held.client)), append(data, held.data)
	}
	return map[string]any{"clients": clients, "copies": data}
}

func readCopies(in *reader, saved any, v *variable) []clientCopy {
	what := "the copies of " + quote(v.Name)
	tree := read[map[string]any](in, saved, what)
	clients, data := read[[]any](in, tree["clients"], what), read[[]any](in, tree["copies"], what)
	in.expect(len(clients) == len(data), what)
	all := make([]clientCopy, min(len(clients), len(data)))
	for i := range all {
		all[i] = clientCopy{client: string(read[[]byte](in, clients[i], what)), data: read[[]byte](in, data[i], what)}
		in.expect(len(all[i].data) == v.length*v.DType.Size(), what)
	}
	return all
}

// Len is the number of elements in the value, known without combining.
func (c *copies) Len() int { return c.variable.length }

// Value combines the copies, unweighted, the first time it is called.
func (c *copies) Value(context.Context) (any, error) {
	c.once.Do(func() { c.combined, c.err = c.combine() })
	if c.err != nil {
		return nil, fmt.Errorf("combining the copies of %s: %w", quote(c.variable.Name), c.err)
	}
	return c.variable.tensor(c.combined), nil
}

// combine saturates a result beyond the variable's type, since an error would
// let one client's copy hold back every later release.
func (c *copies) combine() ([]byte, error) {
	v, latest := c.variable, c.latest()
	if len(latest) == 0 {
		return c.initial, nil
	}
	if v.aggregation == schemas.AggregationOnlyFirstReplica {
		return latest[0].data, nil
	}
	updates := make([][]byte, len(latest))
	for i, held := range latest {
		updates[i] = held.data
	}
	data := make([]byte, len(c.initial))
	total, err := c.total(updates)
	if err != nil {
		return nil, err
	}
	if !v.DType.IsFloat() {
		v.settleIntegers(data, total, float64(len(updates)))
		return data, nil
	}
	limit := largestFinite[v.DType]
	for i, x := range total {
		if v.aggregation == schemas.AggregationMean {
			x /= float64(len(updates))
		}
		total[i] = max(-limit, min(x, limit))
	}
	if !kernels.Narrow(data, v.DType, total) {
		return nil, errNonFinite
	}
	return data, nil
}

func (c *copies) total(updates [][]byte) ([]float64, error) {
	v := c.variable
	if reduction := v.reduction(); reduction != nil {
		terms := make([]executor.Term, len(updates))
		for i, data := range updates {
			terms[i] = executor.Term{Data: data, Scale: 1}
		}
		total := make([]float64, v.length*reduction.Width())
		reduction.Zero(total)
		reduction.Accumulate(total, terms)
		return total, nil
	}
	whole := Slice{Variable: v.Name, DType: v.DType, Updates: updates}
	combine, err := c.aggregator.Prepare(cohortOf(whole))
	if err != nil {
		return nil, err
	}
	total := make([]float64, v.length)
	combine(total, whole)
	return total, nil
}

var largestFinite = map[schemas.DType]float64{
	schemas.Float16: 65504, schemas.BFloat16: 0x1.fep127, schemas.Float32: math.MaxFloat32, schemas.Float64: math.MaxFloat64,
}
