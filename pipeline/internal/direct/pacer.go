package direct

import (
	"time"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
)

const (
	shortestWait, longestWait = 250 * time.Millisecond, time.Minute
	longestBackoff            = 10 * time.Minute
	// checkInsPerTask is how many check-ins the clients on Kafka should write for each task.
	checkInsPerTask = 4
)

// pacer says how long devices wait for which there is no room. No result depends on it.
type pacer struct {
	// lengths has those of the last two rounds, of which the newer is round.
	lengths [2]time.Duration
	round   int64
	backoff time.Duration
	// These count the open round's check-ins that no gateway passed on, and its tasks.
	unrelayed, given int
}

func (p *pacer) noteRound(h *history.History) {
	if h.Tip.Round == p.round {
		return
	}
	p.round, p.lengths = h.Tip.Round, [2]time.Duration{p.lengths[1], h.Closed.Sub(h.Opened)}
	surplus := float64(p.unrelayed) / float64(checkInsPerTask*(p.given+1))
	if surplus > 1 {
		p.backoff = min(time.Duration(float64(p.backoff+p.pause())*min(surplus, 4)), longestBackoff)
	} else if surplus < 0.5 {
		p.backoff /= 2
	}
	p.unrelayed, p.given = 0, 0
}

func (p *pacer) noteCheckIns(checkIns map[string]*plan.CheckIn, given int) {
	p.given += given
	for _, in := range checkIns {
		if in.Relay == "" {
			p.unrelayed++
		}
	}
}

// pause is a fraction of a round, so that waiting for devices to return hardly lengthens
// the next. It takes the shorter of two, since any one may have followed an idle spell.
func (p *pacer) pause() time.Duration {
	return min(max(min(p.lengths[0], p.lengths[1])/4, shortestWait), longestWait)
}

// allReturn is about the time in which every waiting device checks in again.
func (p *pacer) allReturn() time.Duration { return 5*time.Second + 2*(p.pause()+p.backoff) }
