package history

import (
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

const (
	// timelineSpells is how many spells make up the time that records last. A timeline
	// has spareSpells more, so that it reaches back to records that are gone.
	timelineSpells = 40
	spareSpells    = 3
	// safeRoundsAhead is how many rounds ahead an update may be, however long they take.
	safeRoundsAhead = 2
)

// Timeline tells roughly when each part of the log was read, and so how near it is to
// being deleted. It guides an owner's choices, which the ledger then records, so no result
// depends on it. A Timeline never changes, and the zero one knows of no old record.
type Timeline struct {
	// Partitions numbers each spell's offsets.
	Partitions []sources.Partition `json:"partitions"`
	Spells     []spell             `json:"spells"`
	// Lasted is how long ago the newest record that is gone was read, or 0 if that is unknown.
	Lasted time.Duration `json:"lasted,omitempty"`
}

// spell is how far reading had got at the last entry of a short stretch of time.
type spell struct {
	Began   time.Time `json:"began"`
	Round   int64     `json:"round"`
	Offsets []int64   `json:"offsets"`
	// End is the sum of the log's end offsets, or 0 until an owner has seen them.
	End int64 `json:"end"`
}

func (s spell) read() (sum int64) {
	for _, offset := range s.Offsets {
		sum += offset
	}
	return sum
}

// With adds an entry that was made at some time. The spells share out the retention, or
// all the time since the first if that is less or the retention is unknown.
func (t Timeline) With(entry *ledger.Entry, at time.Time, end int64, retention time.Duration) Timeline {
	if entry.Resume.Cursors == nil {
		return t
	}
	t.Partitions, t.Spells = slices.Clip(t.Partitions), slices.Clone(t.Spells)
	newest := spell{Began: at, Round: entry.Round, Offsets: make([]int64, len(t.Partitions))}
	for i, cursor := range entry.Resume.Cursors {
		if i >= len(t.Partitions) || t.Partitions[i] != cursor.Partition {
			i = slices.Index(t.Partitions, cursor.Partition)
		}
		if i < 0 {
			t.Partitions, newest.Offsets = append(t.Partitions, cursor.Partition), append(newest.Offsets, cursor.Offset)
		} else {
			newest.Offsets[i] = cursor.Offset
		}
	}
	if last := len(t.Spells) - 1; last >= 0 {
		covered := at.Sub(t.Spells[0].Began)
		if retention > 0 {
			covered = min(covered, retention)
		}
		if at.Sub(t.Spells[last].Began) < covered/timelineSpells {
			newest.Began, t.Spells = t.Spells[last].Began, t.Spells[:last]
		}
	}
	t.Spells = append(t.Spells, newest)
	if len(t.Spells) > timelineSpells+spareSpells {
		t.Spells = withoutOne(t.Spells, retention)
	}
	for i := len(t.Spells) - 1; i >= 0 && t.Spells[i].End == 0; i-- {
		t.Spells[i].End = end
	}
	return t
}

// withoutOne drops the oldest spell if its records and the next one's are due to be gone.
// Otherwise it joins the two neighbours that are shortest together.
func withoutOne(spells []spell, retention time.Duration) []spell {
	if retention > 0 && spells[len(spells)-1].Began.Sub(spells[2].Began) > retention {
		return spells[1:]
	}
	length := func(i int) time.Duration { return spells[i+2].Began.Sub(spells[i].Began) }
	shortest := 1
	for i := 2; i+2 < len(spells); i++ {
		if length(i) < length(shortest) {
			shortest = i
		}
	}
	spells[shortest+1].Began = spells[shortest].Began
	return slices.Delete(spells, shortest, shortest+1)
}

// Observe learns how long records last from the partitions' first offsets, which also
// shows deletion by size. What was gone by the first spell tells nothing.
func (t Timeline) Observe(first func(sources.Partition) int64, now time.Time) Timeline {
	t.Lasted = 0
	for i, partition := range t.Partitions {
		start := first(partition)
		if start == 0 {
			continue
		}
		read := slices.IndexFunc(t.Spells, func(s spell) bool { return i < len(s.Offsets) && s.Offsets[i] >= start })
		if read > 0 {
			t.Lasted = t.Horizon(max(now.Sub(t.Spells[read].Began), time.Millisecond))
		}
	}
	return t
}

// Horizon is the shorter of a retention and the time that records were seen to last.
// It is 0 if neither is known.
func (t Timeline) Horizon(retention time.Duration) time.Duration {
	if retention > 0 && t.Lasted > 0 {
		return min(retention, t.Lasted)
	}
	return max(retention, t.Lasted)
}

// Offsets has, for each partition, the offset before which something holds.
type Offsets map[sources.Partition]int64

// Covers reports whether any of some positions lies before the offsets.
func (o Offsets) Covers(positions []*ledger.Admitted) bool {
	return len(o) > 0 && slices.ContainsFunc(positions, func(a *ledger.Admitted) bool { return a.Earliest() < o[a.Partition] })
}

// ReadBefore gives what had been read by about some time.
func (t Timeline) ReadBefore(at time.Time) Offsets { return t.offsets(t.newestBefore(at)) }

// RoundBefore gives the newest round at about some time, or 0.
func (t Timeline) RoundBefore(at time.Time) int64 {
	if i := t.newestBefore(at); i >= 0 {
		return t.Spells[i].Round
	}
	return 0
}

// Overtaken gives the records that rounds of newer records have long left behind. A round
// that counted one would lose it to retention well before its other updates. In a log that
// was filled beforehand there are none, since no record came after another was read.
func (t Timeline) Overtaken(now time.Time, retention time.Duration) Offsets {
	since := t.newestBefore(now.Add(-retention / timelineSpells))
	if retention <= 0 || since < 0 {
		return nil
	}
	round, read := t.Spells[since].Round, t.Spells[since].read()
	for i, s := range slices.Backward(t.Spells[:since]) {
		if round-s.Round > safeRoundsAhead && s.End > 0 && read > s.End {
			return t.offsets(i)
		}
	}
	return nil
}

func (t Timeline) newestBefore(at time.Time) int {
	i := len(t.Spells) - 1
	for i >= 0 && !t.Spells[i].Began.Before(at) {
		i--
	}
	return i
}

func (t Timeline) offsets(spell int) Offsets {
	if spell < 0 {
		return nil
	}
	offsets := Offsets{}
	for i, offset := range t.Spells[spell].Offsets[:min(len(t.Spells[spell].Offsets), len(t.Partitions))] {
		offsets[t.Partitions[i]] = offset
	}
	return offsets
}
