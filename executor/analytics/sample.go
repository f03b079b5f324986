package analytics

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/schemas"
)

// samples holds what each device may add to a private query, under its id, since two devices
// must never share a bound. A device may write to several lanes, so nothing is summed until
// they have all merged. What is kept of a device depends on its own rows alone.
type samples map[string][]sample

// sample is a uniform choice of a device's rows in one group: those with the lowest Draw.
// Fields are exported for encoding/gob.
type sample struct {
	Group rankedKey
	// Seen counts the rows that a lane has had.
	Seen uint64
	// Rows may have up to twice as many as count, until trim.
	Rows []drawnRow
}

// rankedKey orders a device's groups, of which it keeps the first. Rank is a hash of the device and
// the key, so it favours no group, and all lanes and panes agree on it.
type rankedKey struct {
	Rank uint64
	Key  string
}

func (k rankedKey) compare(other rankedKey) int {
	if k.Rank != other.Rank {
		return cmp.Compare(k.Rank, other.Rank)
	}
	return strings.Compare(k.Key, other.Key)
}

type drawnRow struct {
	Draw uint64
	// Values has the query's measures, with NaN for one that does not count.
	Values []float64
}

// addPrivately rejects no row for a cell's value, since that would show. A row that
// does not fit adds to no group.
func (a *accumulator) addPrivately(p *plan, b *batch, input *executor.Input) error {
	if err := b.loadTexts(clientColumn, &b.texts[clientSlot]); err != nil {
		return err
	}
	a.notice(p, b, input.Update)
	lane := xxh3.HashStringSeed(input.Lane.Topic, uint64(input.Lane.Partition))
	if a.sample(p, b, lane) {
		return nil
	}
	rows, alone := b.source, new(schemas.Rows)
	for row := range rows.Len() {
		b.release()
		reading.RowsOf(rows).CopyRow(row, alone)
		b.source, b.count = alone, 1
		a.sample(p, b, lane)
	}
	return nil
}

// sample adds all of a batch's rows, or none if one does not fit.
func (a *accumulator) sample(p *plan, b *batch, lane uint64) (fits bool) {
	if b.load(p) != nil {
		return false
	}
	b.compute(p)
	reading.RowsOf(b.source).Times(b.times)
	for i, s := range a.Samples {
		s.add(p.queries[i], b, lane)
	}
	return true
}

func (s samples) add(q *query, b *batch, lane uint64) {
	clients := &b.texts[clientSlot]
	for _, row := range b.selected(q) {
		key, listed := q.keyFor(b.keyOf(q, row))
		if !listed {
			continue
		}
		device, _ := clients.At(int(row))
		own := s.open(q, string(device), rankedKey{hashOf(clients.hashes[row], xxh3.HashString(key)), key})
		if own == nil {
			continue
		}
		// The count and the lane tell equal rows apart, and the time does so for panes and windows.
		own.Seen++
		own.keep(q, drawnRow{hashOf(own.Group.Rank, own.Seen, lane, uint64(b.times[row])), b.measuresOf(q, row)})
	}
}

func hashOf(words ...uint64) uint64 {
	data := make([]byte, 0, 32)
	for _, word := range words {
		data = binary.LittleEndian.AppendUint64(data, word)
	}
	return xxh3.Hash(data)
}

func (b *batch) measuresOf(q *query, row int32) []float64 {
	values := make([]float64, len(q.measures))
	for at := range values {
		column := &b.numbers[q.measures[at].slot]
		values[at] = column.values[row]
		if column.null[row] || !(math.Abs(values[at]) <= largest) {
			values[at] = math.NaN()
		}
	}
	return values
}

// open finds or makes a device's sample of a group. It gives nil if the device has
// enough groups of lower rank.
func (s samples) open(q *query, device string, group rankedKey) *sample {
	own := s[device]
	at, found := slices.BinarySearchFunc(own, group, func(one sample, group rankedKey) int { return one.Group.compare(group) })
	if at >= q.GroupsPerClient {
		return nil
	}
	if !found {
		own = slices.Insert(own[:min(len(own), q.GroupsPerClient-1)], at, sample{Group: group})
		s[device] = own
	}
	return &own[at]
}

func (s *sample) keep(q *query, rows ...drawnRow) {
	s.Rows = append(s.Rows, rows...)
	if len(s.Rows) >= 2*q.RowsPerGroup {
		s.trim(q)
	}
}

// trim gives the rows that count, in the order of their draws.
func (s *sample) trim(q *query) []drawnRow {
	slices.SortStableFunc(s.Rows, func(a, b drawnRow) int { return cmp.Compare(a.Draw, b.Draw) })
	s.Rows = slices.Delete(s.Rows, min(len(s.Rows), q.RowsPerGroup), len(s.Rows))
	return s.Rows
}

func (s samples) merge(q *query, later samples) {
	for device, theirs := range later {
		for _, from := range theirs {
			if own := s.open(q, device, from.Group); own != nil {
				own.keep(q, from.Rows...)
			}
		}
	}
}

func (s samples) totals(q *query) totals {
	all := totals{}
	for _, own := range s {
		for i := range own {
			cells := all.of(q, own[i].Group.Key)
			cells[devicesCell]++
			for _, row := range own[i].trim(q) {
				q.layout.addRow(cells, row.Values, 1)
			}
		}
	}
	return all
}
