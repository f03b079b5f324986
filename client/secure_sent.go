package client

import (
	"errors"
	"slices"
	"sync"

	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/schemas"
)

// What is kept for resends: so many names, and beside the last update so many bytes.
const (
	maxSentNames = 1024
	maxSentBytes = 16 << 20
)

var errForgotten = errors.New("an update with this UpdateID was masked before and is no longer kept, and with a new mask it could count twice")

// sent has the masked updates that the caller has named, newest first. The pipeline knows a
// resend only by its seal, so it must have the same one.
type sent struct {
	mu      sync.Mutex
	updates []sentUpdate
}

type sentName struct {
	client, id string
	round      int64
}

type sentUpdate struct {
	name sentName
	// masked is nil once it has made room for newer ones.
	masked *schemas.ClientUpdate
}

func (s *sent) find(name sentName) (_ schemas.ClientUpdate, found bool, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.findLocked(name)
}

func (s *sent) findLocked(name sentName) (_ schemas.ClientUpdate, found bool, _ error) {
	i := slices.IndexFunc(s.updates, func(u sentUpdate) bool { return u.name == name })
	switch {
	case i < 0:
		return schemas.ClientUpdate{}, false, nil
	case s.updates[i].masked == nil:
		return schemas.ClientUpdate{}, true, errForgotten
	}
	return *s.updates[i].masked, true, nil
}

// add gives the update to send, which is another goroutine's if that named one first.
func (s *sent) add(name sentName, masked schemas.ClientUpdate) (schemas.ClientUpdate, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier, found, err := s.findLocked(name); found {
		return earlier, err
	}
	s.updates = slices.Insert(s.updates[:min(len(s.updates), maxSentNames-1)], 0, sentUpdate{name, &masked})
	if kept := 1 + maxSentBytes/len(masked.Variables[masking.Column].Data); kept < len(s.updates) {
		s.updates[kept].masked = nil
	}
	return masked, nil
}
