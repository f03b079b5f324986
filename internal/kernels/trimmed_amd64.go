package kernels

import (
	"encoding/binary"
	"math"
	"slices"
	"sync"
	"unsafe"

	"github.com/fedstreamer/streamer/schemas"
)

// The vector code sorts many coordinates at once. It copies a stretch of each
// client's tensor into one row of a tile, and runs a sorting network on whole
// rows, so that each column ends up sorted. The network's units are groups of
// four sorted rows: merging two groups in registers takes half the loads and
// stores of comparing rows pair by pair.
const (
	rowBytes   = 128
	groupRows  = 4
	groupBytes = groupRows * rowBytes
	// maxNetworkClients keeps the tile and the network within about 10 MB.
	maxNetworkClients = 1 << 15
)

// merge leaves the lesser half of two groups in low and the greater in high.
// Both are byte offsets into the tile.
type merge struct{ low, high uint32 }

// sorter is what one number of clients and cut need.
type sorter struct {
	clients, cut int
	// tileType is Float64 for Float64 data, and Float32 for the rest.
	tileType schemas.DType
	tile     []byte
	network  []merge
	// kept points at the rows that survive the cut.
	kept []Term
}

var sorters = sync.Pool{New: func() any { return new(sorter) }}

func vectorTrimmedSums(sums []float64, t schemas.DType, clients [][]byte, cut int) int {
	tileType := schemas.Float32
	if t == schemas.Float64 {
		tileType = t
	}
	columns := rowBytes / tileType.Size()
	n := prefix(t, len(sums), columns)
	if n == 0 || len(clients) > maxNetworkClients {
		return 0
	}
	s := sorters.Get().(*sorter)
	defer sorters.Put(s)
	if s.clients != len(clients) || s.cut != cut || s.tileType != tileType {
		*s = newSorter(len(clients), cut, tileType)
	}
	s.pad()
	for start := 0; start < n; start += columns {
		gatherAVX2(int(t), start, &s.tile[0], &clients[0], len(clients))
		ahead := start*t.Size() + 2*rowBytes
		if tileType == schemas.Float64 {
			sortFloat64AVX2(s.tile, s.network, clients, ahead)
		} else {
			sortFloat32AVX2(s.tile, s.network, clients, ahead)
		}
		// Every scale is 1.
		accumulateExactAVX2(int(tileType), columns, &sums[start], &s.kept[0], len(s.kept))
	}
	return n
}

func newSorter(clients, cut int, tileType schemas.DType) sorter {
	groups := (clients + groupRows - 1) / groupRows
	s := sorter{
		clients: clients, cut: cut, tileType: tileType,
		tile:    alignedBytes(groups * groupBytes),
		network: mergeNetwork(groups, cut/groupRows, (clients-cut-1)/groupRows),
	}
	for row := cut; row < clients-cut; row++ {
		s.kept = append(s.kept, Term{Data: s.tile[row*rowBytes:][:rowBytes], Scale: 1})
	}
	return s
}

// pad fills up the last group with +Inf, which sorts last and so stays in place.
func (s *sorter) pad() {
	infinities := math.Float64bits(math.Inf(1))
	if s.tileType == schemas.Float32 {
		infinities = 0x7f8000007f800000
	}
	for at := s.clients * rowBytes; at < len(s.tile); at += 8 {
		binary.LittleEndian.PutUint64(s.tile[at:], infinities)
	}
}

// mergeNetwork is Batcher's odd-even merge sort, less the merges that cannot
// affect the groups from first to last.
func mergeNetwork(groups, first, last int) []merge {
	var whole []merge
	for run := 1; run < groups; run *= 2 {
		for gap := run; gap >= 1; gap /= 2 {
			for base := gap % run; base+gap < groups; base += 2 * gap {
				for low := base; low < min(base+gap, groups-gap); low++ {
					if high := low + gap; low/(2*run) == high/(2*run) {
						whole = append(whole, merge{uint32(low * groupBytes), uint32(high * groupBytes)})
					}
				}
			}
		}
	}
	needed := make([]bool, groups)
	for group := first; group <= last; group++ {
		needed[group] = true
	}
	var network []merge
	for _, m := range slices.Backward(whole) {
		if low, high := m.low/groupBytes, m.high/groupBytes; needed[low] || needed[high] {
			needed[low], needed[high] = true, true
			network = append(network, m)
		}
	}
	slices.Reverse(network)
	return network
}

// alignedBytes starts on a cache line, so that no vector straddles two.
func alignedBytes(size int) []byte {
	memory := make([]byte, size+cacheLine)
	return memory[-uintptr(unsafe.Pointer(&memory[0]))%cacheLine:][:size]
}

//go:noescape
func gatherAVX2(t, start int, tile *byte, clients *[]byte, clientCount int)

//go:noescape
func sortFloat32AVX2(tile []byte, network []merge, clients [][]byte, ahead int)

//go:noescape
func sortFloat64AVX2(tile []byte, network []merge, clients [][]byte, ahead int)
