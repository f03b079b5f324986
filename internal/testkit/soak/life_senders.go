package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/releases"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/schemas"
)

// Of lifeDevices, the first wrongDevices have wrong clocks.
const lifeDevices, wrongDevices = 20, 6

// row is a measurement as its device sent it.
type row struct {
	id, device  string
	time, level int64
	// sound is set if the clock was right and the broker had the row within its grace.
	sound bool
}

// senders are the devices of a long life. They remember what they sent, since the
// topics do not.
type senders struct {
	*life
	released atomic.Int64

	// mutex is held while a record is sent, and guards the rest.
	mutex  sync.Mutex
	paused bool
	skews  [lifeDevices]time.Duration
	serial int

	updates map[position]*update
	// spells gives, for each update's id, the number of idle spells before it.
	spells map[string]int
	spell  int
	rows   map[position]row
	// newest is the last record sent to each pipeline.
	newest map[*job]position
}

func newSenders(l *life) *senders {
	return &senders{life: l, updates: map[position]*update{}, spells: map[string]int{}, rows: map[position]row{}, newest: map[*job]position{}}
}

func (s *senders) follow(ctx context.Context) error {
	return releases.Follow(ctx, s.training.client, s.training.name+".model", func(r releases.Release) error {
		s.released.Store(r.Round)
		return nil
	})
}

func (s *senders) pause() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.paused = true
}

func (s *senders) resume() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.paused = false
	s.spell++
}

// changeClocks makes the wrong clocks wrong in new ways, half of the time all alike.
func (s *senders) changeClocks() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	const day = 24 * time.Hour
	skews := []time.Duration{2 * s.beat, 5 * s.beat, 20 * s.beat, day, 9000 * day, -2 * s.beat, -20 * s.beat, -9000 * day}
	alike := rand.IntN(2) == 0
	for i := range wrongDevices {
		s.skews[i] = skews[rand.IntN(len(skews))]
		if alike {
			s.skews[i] = s.skews[0]
		}
	}
}

func (s *senders) run(ctx context.Context) error {
	for {
		if err := s.sendUnlessPaused(ctx); err != nil {
			return err
		}
		if err := wait.For(ctx, s.beat/20); err != nil {
			return err
		}
	}
}

func (s *senders) sendUnlessPaused(ctx context.Context) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.paused {
		return nil
	}
	device, round := rand.IntN(lifeDevices), int64(0)
	if rand.IntN(10) == 0 {
		round = s.released.Load() + 1 + rand.Int64N(roundsAhead)
	}
	if err := s.sendUpdate(ctx, device, round); err != nil {
		return err
	}
	return s.sendRow(ctx, device, 0)
}

// closeLastRound waits until every sound update since the last idle spell has counted, and
// sends another whenever one is left alone in the open round. Devices must be paused.
func (s *senders) closeLastRound(ctx context.Context) error {
	return await(ctx, "every sound update has counted", func() (bool, error) {
		left := s.uncounted()
		if left == 1 {
			return false, s.sendUpdate(ctx, lifeDevices-1, 0)
		}
		return left == 0, nil
	})
}

func (s *senders) uncounted() (count int) {
	counted := map[string]bool{}
	for at, u := range s.updates {
		if u.round == 0 && s.spells[u.id] == s.spell {
			counted[u.id] = counted[u.id] || s.training.backlog.hasAdmitted(at)
		}
	}
	for _, done := range counted {
		if !done {
			count++
		}
	}
	return count
}

// awaitStraggler waits until a pipeline has read the last record, which it must reject.
func (s *senders) awaitStraggler(ctx context.Context, j *job) error {
	return await(ctx, j.name+" has read a straggler", func() (bool, error) {
		rejected, err := j.readRejects(ctx)
		return rejected[s.newest[j]] != "", errors.Join(err, j.owner.checkAlive(), wait.For(ctx, 50*time.Millisecond))
	})
}

// straggle sends an update that is too few for a round, and an update and a row whose
// rounds have been released. Devices must be paused.
func (s *senders) straggle(ctx context.Context) error {
	for _, round := range []int64{0, 1} {
		if err := s.sendUpdate(ctx, lifeDevices-1, round); err != nil {
			return err
		}
	}
	return s.sendRow(ctx, lifeDevices-1, time.Since(s.windows.backlog.newestWindowEnd())+s.beat/2)
}

// flush opens every round that an update waits for. Devices must be paused.
func (s *senders) flush(ctx context.Context) error {
	for range s.goal * (roundsAhead + 1) {
		if err := s.sendUpdate(ctx, lifeDevices-1, 0); err != nil {
			return err
		}
	}
	return nil
}

// sendUpdate takes a new client id each time, so that no sound update has to give
// way to another in its round.
func (s *senders) sendUpdate(ctx context.Context, device int, round int64) error {
	s.serial++
	u := &update{client: fmt.Sprint("phone", s.serial), id: fmt.Sprint(s.serial), round: round, weight: float64(1 + rand.IntN(9))}
	for range modelSize {
		u.values = append(u.values, rand.NormFloat64())
	}
	value, err := schemas.EncodeUpdates(schemas.ClientUpdate{
		ClientID: u.client, UpdateID: u.id, Round: round, Weight: &u.weight, Variables: schemas.Model{"w": schemas.NewTensor(u.values)},
	})
	if err != nil {
		return err
	}
	s.spells[u.id] = s.spell
	return s.send(ctx, s.training, device, value, func(at *sentRecord) { s.updates[at.position] = u })
}

func (s *senders) sendRow(ctx context.Context, device int, age time.Duration) error {
	s.serial++
	r := row{id: fmt.Sprint(s.serial), device: fmt.Sprint("device", device), time: time.Now().Add(s.skews[device] - age).UnixMilli(), level: rand.Int64N(1e9)}
	value := fmt.Appendf(nil, `{"client_id": %[1]q, "device": %[1]q, "update_id": %q, "time": %d, "level": %d}`, r.device, r.id, r.time, r.level)
	return s.send(ctx, s.windows, device, value, func(at *sentRecord) {
		r.sound = s.skews[device] == 0 && age == 0 && time.Now().UnixMilli() < s.windowOf(r)+2*s.beat.Milliseconds()
		s.rows[at.position] = r
		if r.sound {
			at.inWindow = time.UnixMilli(r.time)
		}
	})
}

// send stamps a record by the device's clock, and sends one in ten twice.
func (s *senders) send(ctx context.Context, j *job, device int, value []byte, note func(*sentRecord)) error {
	partition := int32(device % s.partitions)
	for range 1 + rand.IntN(10)/9 {
		began := time.Now()
		offset, err := j.client.Produce(ctx, j.updates(), partition, kafka.Message{Value: value, Timestamp: time.Now().Add(s.skews[device]).UnixMilli()})
		if err != nil {
			return err
		}
		record := sentRecord{position: position{partition, offset}, sent: began}
		note(&record)
		j.backlog.add(record)
		s.newest[j] = record.position
		if s.skews[device] != 0 {
			s.tally.add(wrongClocks, 1)
		}
	}
	return nil
}

// windowOf gives the start of a row's window, in Unix milliseconds.
func (l *life) windowOf(r row) int64 { return r.time - r.time%l.beat.Milliseconds() }
