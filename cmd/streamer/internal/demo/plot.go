package demo

import (
	"context"
	"sync"
)

// roundsToRecover is how many must be left for a round to be poisoned, so that no run ends on a ruined model.
const roundsToRecover = 10

// Mishaps counts what went wrong on the devices.
type Mishaps struct{ DroppedOut, Resent, SentNaN int }

// plot is what the devices of one run share: where it ends, and what goes wrong on the way.
type plot struct {
	lastRound int64

	mutex   sync.Mutex
	mishaps Mishaps
	// poisoned is the round that one device attacks, or 0.
	poisoned int64
	// poisonSent is closed once Kafka has that device's update.
	poisonSent chan struct{}
}

func newPlot(lastRound int64) *plot {
	return &plot{lastRound: lastRound, poisonSent: make(chan struct{})}
}

// cast makes the first device that asks the poisoner, which must then close poisonSent.
func (p *plot) cast(round int64) (poisons bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.poisoned != 0 || round+roundsToRecover > p.lastRound {
		return false
	}
	p.poisoned = round
	return true
}

// awaitPoison holds an honest device back, or the round might fill before the poison comes.
func (p *plot) awaitPoison(ctx context.Context, round int64) error {
	if !p.isPoisoned(round) {
		return nil
	}
	select {
	case <-p.poisonSent:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *plot) isPoisoned(round int64) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return round > 0 && round == p.poisoned
}

// count takes a field of the plot's mishaps.
func (p *plot) count(mishap *int) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	*mishap++
}

func (p *plot) mishapsSoFar() Mishaps {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.mishaps
}
