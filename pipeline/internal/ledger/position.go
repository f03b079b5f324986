package ledger

import (
	"maps"
	"slices"
	"unique"

	"github.com/fedstreamer/streamer/sources"
)

// Position is where a row lies in the log. A row of a chunked value lies at the
// chunk that completed the value.
type Position struct {
	Partition unique.Handle[sources.Partition]
	Offset    int64
	Row       int
	// Size is that of a record that is not chunked.
	Size int
	// Chunks is nil unless the value is chunked.
	Chunks *Chunks
}

// Positions gathers the rows of a round, by partition.
type Positions map[unique.Handle[sources.Partition]]*Admitted

// Add appends consecutive rows of a record, which must come after all before
// them on their partition.
func (p Positions) Add(at Position, rows int) {
	admitted := p[at.Partition]
	if admitted == nil {
		admitted = &Admitted{Partition: at.Partition.Value()}
		p[at.Partition] = admitted
	}
	admitted.Add(at.Offset, at.Row, at.Chunks)
	// Add leaves the newest run on this record alone, so it can grow.
	admitted.Runs[len(admitted.Runs)-1].Rows += rows - 1
}

// Take removes the positions, and gives them as an entry lists them.
func (p Positions) Take() []*Admitted {
	all := slices.SortedFunc(maps.Values(p), func(a, b *Admitted) int { return a.Compare(b.Partition) })
	for _, admitted := range all {
		admitted.Pack()
	}
	clear(p)
	return all
}
