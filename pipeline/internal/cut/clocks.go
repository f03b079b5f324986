package cut

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

const (
	// clockTolerance is how far a clock may be off without looking wrong.
	clockTolerance = int64(time.Minute / time.Millisecond)
	// paceAfter is how long a device must have been behind for its pace to be judged.
	paceAfter = int64(2 * time.Second / time.Millisecond)
	// clockMemory is how long a silent device's clock is remembered.
	clockMemory = time.Hour
	// maxWrongClocks is how many are counted, and shownClocks how many are named.
	maxWrongClocks = 1000
	shownClocks    = 5
)

// Clocks describes the devices whose clocks look wrong. Worst must not be changed.
type Clocks struct {
	Fast, Slow int
	Worst      []WrongClock
}

// WrongClock is how far a device's newest row was ahead of its arrival. A slow clock's is negative.
type WrongClock struct {
	Client  string
	AheadMS int64
}

// clockWatch looks for wrong clocks, only to report them. It follows the devices whose
// rows are far from their arrival, so a sound fleet costs it next to nothing.
type clockWatch struct {
	suspects map[uint64]suspect
	// known is as of knownAt, which is zero when a device has since come to look wrong or right.
	known   Clocks
	knownAt time.Time
}

type suspect struct {
	// client is set once its clock looks wrong, so that a history allocates nothing.
	client string
	// first and last are the newest rows of its first record and of its last.
	first, last stamp
	heard       time.Time
}

// stamp is a row's time, and when it arrived.
type stamp struct{ time, arrived int64 }

func (s stamp) ahead() int64 { return s.time - s.arrived }

func (s suspect) isFast() bool { return s.last.ahead() > clockTolerance }

// isSlow holds if the device's rows move at about the pace of the clock. Those of a
// history, or of a device that was only cut off, catch up.
func (s suspect) isSlow() bool {
	elapsed, advanced := s.last.arrived-s.first.arrived, s.last.time-s.first.time
	return !s.isFast() && elapsed >= paceAfter && advanced > elapsed/2 && advanced < elapsed+elapsed/2
}

func (s suspect) isWrong() bool { return s.isFast() || s.isSlow() }

// watchClock takes a row as it arrives, whatever becomes of it.
func (w *windows) watchClock(client []byte, device uint64, t, arrived int64) {
	row := stamp{t, arrived}
	// A row that is behind by less than the grace loses nothing.
	if row.ahead() > clockTolerance || -row.ahead() > clockTolerance+w.rules.Grace.Milliseconds() {
		w.clocks.suspect(client, device, row, w.now)
	} else if len(w.clocks.suspects) > 0 {
		w.clocks.acquit(device, row)
	}
}

func (c *clockWatch) suspect(client []byte, device uint64, row stamp, now time.Time) {
	s, known := c.suspects[device]
	wasWrong := s.isWrong()
	if !known {
		c.makeRoom()
		s.first, s.last = row, row
	}
	if row.arrived != s.last.arrived || row.time > s.last.time {
		s.last = row
	}
	if row.arrived == s.first.arrived {
		s.first = s.last
	}
	s.heard = now
	if s.isWrong() != wasWrong {
		s.client, c.knownAt = ledger.ClientText(client), time.Time{}
	}
	c.suspects[device] = s
}

func (c *clockWatch) acquit(device uint64, row stamp) {
	s, known := c.suspects[device]
	if !known || (row.arrived == s.last.arrived && row.time < s.last.time) {
		return
	}
	if s.isWrong() {
		c.knownAt = time.Time{}
	}
	delete(c.suspects, device)
}

// makeRoom frees at least half of the table when it is full, so that each row costs the same.
func (c *clockWatch) makeRoom() {
	if c.suspects == nil {
		c.suspects = map[uint64]suspect{}
	}
	if len(c.suspects) < 2*maxWrongClocks {
		return
	}
	wrong := 0
	maps.DeleteFunc(c.suspects, func(_ uint64, s suspect) bool {
		if !s.isWrong() {
			return true
		}
		wrong++
		return wrong > maxWrongClocks
	})
}

// summary is worked out about once a second.
func (c *clockWatch) summary(now time.Time) Clocks {
	if now.Sub(c.knownAt) < time.Second {
		return c.known
	}
	maps.DeleteFunc(c.suspects, func(_ uint64, s suspect) bool { return now.Sub(s.heard) > clockMemory })
	var clocks Clocks
	for _, s := range c.suspects {
		switch {
		case s.isFast():
			clocks.Fast = min(clocks.Fast+1, maxWrongClocks)
		case s.isSlow():
			clocks.Slow = min(clocks.Slow+1, maxWrongClocks)
		default:
			continue
		}
		clock := WrongClock{Client: s.client, AheadMS: s.last.ahead()}
		if at, _ := slices.BinarySearchFunc(clocks.Worst, clock, worstFirst); at < shownClocks {
			clocks.Worst = slices.Insert(clocks.Worst[:min(len(clocks.Worst), shownClocks-1)], at, clock)
		}
	}
	c.known, c.knownAt = clocks, now
	return clocks
}

func worstFirst(a, b WrongClock) int {
	return cmp.Or(cmp.Compare(max(b.AheadMS, -b.AheadMS), max(a.AheadMS, -a.AheadMS)), cmp.Compare(a.Client, b.Client))
}
