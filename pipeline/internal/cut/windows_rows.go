package cut

import (
	"sort"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// leastIndexed is the number of rows from which a record's times are not read again for each window.
	leastIndexed = 2048
	// maxIndexed bounds the records in a rowIndex, and maxRuns their runs, each of 8 bytes.
	maxIndexed = 256
	maxRuns    = 1 << 22
	// listRuns is what a list of runs takes beside them.
	listRuns = 8
)

// rowIndex says where each open window's rows lie in the large records that mix several.
// Without it such a record would cost its rows times its windows. It changes no verdict.
// The zero rowIndex indexes nothing.
type rowIndex struct {
	open    *openWindows
	records map[record]*indexedRecord
	runs    int
}

type indexedRecord struct {
	// byWindow has the runs among the rows before end.
	byWindow map[int64][]rowRun
	end      int
}

type rowRun struct{ first, end int32 }

// begin starts to index a record in which rows had to be passed over, if it is worth that.
func (x *rowIndex) begin(at *ledger.Position, end int) {
	key := record{at.Partition, at.Offset}
	if x.records != nil && end-at.Row >= leastIndexed && len(x.records) < maxIndexed && x.runs < maxRuns && x.records[key] == nil {
		x.records[key] = &indexedRecord{byWindow: map[int64][]rowRun{}}
	}
}

// narrow gives the first rows from a position to before end that may lie in the window
// which is closing. If none does, both results are end.
func (x *rowIndex) narrow(start int64, at *ledger.Position, end int, rows Rows) (from, to int) {
	if len(x.records) == 0 {
		return at.Row, end
	}
	r := x.records[record{at.Partition, at.Offset}]
	if r == nil {
		return at.Row, end
	}
	x.extend(r, start, end, rows)
	runs := r.byWindow[start]
	if i := sort.Search(len(runs), func(i int) bool { return int(runs[i].end) > at.Row }); i < len(runs) {
		return min(max(at.Row, int(runs[i].first)), end), min(int(runs[i].end), end)
	}
	return min(max(at.Row, r.end), end), end
}

func (x *rowIndex) extend(r *indexedRecord, closing int64, end int, rows Rows) {
	for r.end < end && x.runs < maxRuns {
		times := rows.Times(r.end, end)
		if times[0] == schemas.NoTime {
			r.end++
			continue
		}
		start, paneEnd := x.open.grid.Around(times[0])
		run := rowRun{int32(r.end), int32(r.end + countWithin(times, start, paneEnd))}
		r.end = int(run.end)
		if start != closing && x.open.byStart[start] == nil {
			continue
		}
		if r.byWindow[start] == nil {
			x.runs += listRuns
		}
		r.byWindow[start] = append(r.byWindow[start], run)
		x.runs++
	}
}

// forget drops a window whose rows have all been offered.
func (x *rowIndex) forget(start int64) {
	for key, r := range x.records {
		if runs, found := r.byWindow[start]; found {
			x.runs -= len(runs) + listRuns
			delete(r.byWindow, start)
		}
		if len(r.byWindow) == 0 {
			delete(x.records, key)
		}
	}
}
