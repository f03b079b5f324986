package cut

import (
	"maps"
	"unique"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/sources"
)

// passing follows the windows that devices have passed, and that stay open until the
// backlog has been read in case those devices are all fast. If they are not, the rows
// that came meanwhile are late, as they would have been with no backlog.
type passing struct {
	// until is the end of the newest such window.
	until      int64
	stragglers map[int64]stragglers
	// expected is how many devices there were before a restart, and newcomers counts
	// those that were first heard behind until.
	expected, newcomers int
}

// stragglers has, for each partition, a window's first row that came after devices had passed it.
type stragglers map[unique.Handle[sources.Partition]]ledger.Position

// refutingDevices is how many newcomers show that the devices heard first were not the fleet.
const refutingDevices = 2

func newPassing(saved ledger.Recent) passing {
	return passing{until: never, stragglers: map[int64]stragglers{}, expected: saved.Devices}
}

// raise takes a time that most of the devices heard so far have passed.
func (p *passing) raise(until int64, heard int) {
	if p.newcomers < refutingDevices && heard >= p.expected {
		p.until = max(p.until, until)
	}
}

// noteRow is given the time in event time up to which the window takes rows.
func (p *passing) noteRow(window *openWindow, at *ledger.Position, takesUntil int64) {
	if takesUntil > p.until || window.Backfill {
		return
	}
	if p.stragglers[window.Start] == nil {
		p.stragglers[window.Start] = stragglers{}
	}
	if _, found := p.stragglers[window.Start][at.Partition]; !found {
		p.stragglers[window.Start][at.Partition] = *at
	}
}

// isRefutedBy takes a new device's first row. Once it reports true, every row counts
// that is read before its window closes.
func (p *passing) isRefutedBy(first sighting, closed int64) bool {
	if p.until <= closed || first.passed >= p.until {
		return false
	}
	p.newcomers++
	if p.newcomers < refutingDevices {
		return false
	}
	p.until = never
	maps.DeleteFunc(p.stragglers, func(start int64, _ stragglers) bool { return start >= closed })
	return true
}

func (p *passing) take(start int64) stragglers {
	taken := p.stragglers[start]
	delete(p.stragglers, start)
	return taken
}
