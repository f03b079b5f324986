package demo

import (
	"context"
	"sync"
)

// roundsToRecover is how many must be left for a round to be poisoned, so that no run ends on a ruined model.
const roundsToRecover = 10

// Mishaps counts what went wrong on the devices.
type Mishaps struct{ DroppedOut, Resent, SentNaN int }

// scenario is what the devices of one run share: where it ends, and what goes wrong on the way.
type scenario struct {
	lastRound int64

	mutex   sync.Mutex
	mishaps Mishaps
	// poisoned is the round that one device attacks, or 0.
	poisoned int64
	// poisonSent is closed once Kafka has that device's update.
	poisonSent chan struct{}
}

func newScenario(lastRound int64) *scenario {
	return &scenario{lastRound: lastRound, poisonSent: make(chan struct{})}
}

// claimPoisoner makes the first device that asks the poisoner, which must then close poisonSent.
func (s *scenario) claimPoisoner(round int64) (poisons bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.poisoned != 0 || round+roundsToRecover > s.lastRound {
		return false
	}
	s.poisoned = round
	return true
}

// awaitPoison holds an honest device back, or the round might fill before the poison comes.
func (s *scenario) awaitPoison(ctx context.Context, round int64) error {
	if !s.isPoisoned(round) {
		return nil
	}
	select {
	case <-s.poisonSent:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *scenario) isPoisoned(round int64) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return round > 0 && round == s.poisoned
}

// count takes a field of the scenario's mishaps.
func (s *scenario) count(mishap *int) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	*mishap++
}

func (s *scenario) mishapsSoFar() Mishaps {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.mishaps
}
