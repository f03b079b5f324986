package ledger

import (
	"bytes"
	"errors"
	"iter"
	"math"
	"slices"
	"strconv"

	"maps"
	"unique"

	"github.com/fedstreamer/streamer/sources"
)

// Admitted lists a round's updates on one partition, in the order of folding.
type Admitted struct {
	sources.Partition
	Runs []Run `json:"runs"`
	// Chunks is keyed by the offset that completed each chunked value.
	Chunks map[int64]*Chunks `json:"chunks,omitempty"`
}

// Chunks says where the parts of a chunked value are.
type Chunks struct {
	Size int64 `json:"size"`
	// Offsets are in the value's order.
	Offsets []int64 `json:"offsets"`
}

// Run is the same rows of consecutive records. Its JSON is
// [offset, records, first row, rows].
type Run struct {
	Offset, Records int64
	Row, Rows       int
}

// Add appends a position. Offsets rise, except where a rollback has mixed the open
// round's updates with those that waited for the next.
func (a *Admitted) Add(offset int64, row int, chunks *Chunks) {
	if chunks != nil {
		if a.Chunks == nil {
			a.Chunks = map[int64]*Chunks{}
		}
		a.Chunks[offset] = chunks
	}
	if n := len(a.Runs); n > 0 {
		if last := &a.Runs[n-1]; last.Records == 1 && last.Offset == offset && last.Row+last.Rows == row {
			last.Rows++
			return
		}
	}
	a.Pack()
	a.Runs = append(a.Runs, Run{Offset: offset, Records: 1, Row: row, Rows: 1})
}

// Pack joins the newest run to the one before, now that it has all its rows.
func (a *Admitted) Pack() {
	n := len(a.Runs)
	if n < 2 {
		return
	}
	before, last := &a.Runs[n-2], a.Runs[n-1]
	if before.Offset+before.Records == last.Offset && before.Row == last.Row && before.Rows == last.Rows {
		before.Records += last.Records
		a.Runs = a.Runs[:n-1]
	}
}

// Count is the number of positions.
func (a *Admitted) Count() int {
	count := 0
	for _, run := range a.Runs {
		count += int(run.Records) * run.Rows
	}
	return count
}

// All yields each position, without its Size.
func (a *Admitted) All() iter.Seq[Position] {
	return func(yield func(Position) bool) {
		partition := unique.Make(a.Partition)
		for _, run := range a.Runs {
			for offset := run.Offset; offset < run.Offset+run.Records; offset++ {
				for row := run.Row; row < run.Row+run.Rows; row++ {
					if !yield(Position{Partition: partition, Offset: offset, Row: row, Chunks: a.Chunks[offset]}) {
						return
					}
				}
			}
		}
	}
}

// Extend adds the positions of a later list.
func (a *Admitted) Extend(later *Admitted) {
	for _, run := range later.Runs {
		last := run.Offset + run.Records - 1
		for offset := run.Offset; offset <= last; offset++ {
			if offset == run.Offset+2 && len(later.Chunks) == 0 {
				// The records up to the last would only lengthen the run of the one before.
				a.Pack()
				a.Runs[len(a.Runs)-1].Records += last - offset
				offset = last
			}
			for row := run.Row; row < run.Row+run.Rows; row++ {
				a.Add(offset, row, later.Chunks[offset])
			}
		}
	}
}

// Same compares two lists that were both built by Add, and not packed.
func (a *Admitted) Same(other *Admitted) bool {
	return a.Partition == other.Partition && slices.Equal(a.Runs, other.Runs)
}

// Earliest is the lowest offset that the updates need.
func (a *Admitted) Earliest() int64 {
	earliest := int64(math.MaxInt64)
	for _, run := range a.Runs {
		earliest = min(earliest, run.Offset)
	}
	for _, chunks := range a.Chunks {
		earliest = min(earliest, slices.Min(chunks.Offsets))
	}
	return earliest
}

// MarshalJSON writes the four numbers. An entry may have a run for each update,
// so this and UnmarshalJSON do without reflection.
func (r Run) MarshalJSON() ([]byte, error) {
	text := append(make([]byte, 0, 32), '[')
	for _, n := range [...]int64{r.Offset, r.Records, int64(r.Row), int64(r.Rows)} {
		text = append(strconv.AppendInt(text, n, 10), ',')
	}
	text[len(text)-1] = ']'
	return text, nil
}

var errImpossibleRun = errors.New("impossible run of positions")

// UnmarshalJSON reads the four numbers.
func (r *Run) UnmarshalJSON(data []byte) (err error) {
	rest, isList := bytes.CutPrefix(data, []byte("["))
	var n [4]int64
	for i, end := range []byte(",,,]") {
		at := bytes.IndexByte(rest, end)
		if at < 0 {
			return errImpossibleRun
		}
		if n[i], err = strconv.ParseInt(string(bytes.TrimSpace(rest[:at])), 10, 64); err != nil {
			return errImpossibleRun
		}
		rest = rest[at+1:]
	}
	if !isList || n[0] < 0 || n[1] < 1 || n[2] < 0 || n[3] < 1 {
		return errImpossibleRun
	}
	*r = Run{Offset: n[0], Records: n[1], Row: int(n[2]), Rows: int(n[3])}
	return nil
}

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

// Add appends consecutive rows of a record.
func (p Positions) Add(at *Position, rows int) {
	admitted := p[at.Partition]
	if admitted == nil {
		admitted = &Admitted{Partition: at.Partition.Value()}
		p[at.Partition] = admitted
	}
	admitted.Add(at.Offset, at.Row, at.Chunks)
	// Add leaves the newest run on this record alone, so it can grow.
	admitted.Runs[len(admitted.Runs)-1].Rows += rows - 1
}

// Sorted lists the partitions in order.
func (p Positions) Sorted() []*Admitted {
	return slices.SortedFunc(maps.Values(p), func(a, b *Admitted) int { return a.Compare(b.Partition) })
}

// Take removes the positions, and gives them as an entry lists them.
func (p Positions) Take() []*Admitted {
	all := p.Sorted()
	for _, admitted := range all {
		admitted.Pack()
	}
	clear(p)
	return all
}
