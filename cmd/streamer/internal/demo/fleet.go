package demo

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/fedstreamer/streamer/schemas"
)

// The chance of each mishap, for one device in one round.
const (
	dropOutChance = 0.10
	resendChance  = 0.03
	nanChance     = 0.02
)

// Mishaps counts what went wrong on the devices.
type Mishaps struct{ DroppedOut, Resent, SentNaN int }

// play trains every device on its own images, and gives what they send for a
// round in the order in which it leaves them. Chance is seeded by the round.
func (d *dataset) play(start *classifier, round int64, mishaps *Mishaps) []schemas.ClientUpdate {
	random := rand.New(rand.NewPCG(2, uint64(round)))
	var sent []schemas.ClientUpdate
	for _, device := range random.Perm(deviceCount) {
		fate := random.Float64()
		if fate < dropOutChance {
			mishaps.DroppedOut++
			continue
		}
		images := d.shares[device]
		loss, accuracy := start.evaluate(images)
		trained := start.trained(images, random)
		copies := 1
		fate -= dropOutChance
		switch {
		case fate < nanChance:
			trained.kernel[classes-1][pixels-1] = math.NaN()
			mishaps.SentNaN++
		case fate < nanChance+resendChance:
			copies = 2
			mishaps.Resent++
		}
		weight := float64(len(images))
		update := schemas.ClientUpdate{
			ClientID:  fmt.Sprintf("device-%03d", device),
			UpdateID:  fmt.Sprint("round-", round),
			Round:     round,
			Weight:    &weight,
			Variables: trained.model(),
			Metrics:   map[string]float64{"loss": loss, "accuracy": accuracy},
		}
		for range copies {
			sent = append(sent, update)
		}
	}
	return sent
}
