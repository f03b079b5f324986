package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/client"
)

const (
	churners      = 200
	minSeparation = 5
	// The times that devices take to train are spread evenly between these.
	fastest, slowest = 200 * time.Millisecond, 2 * time.Second
	// A training is judged if it began at least this long before the last round closed.
	judgedBefore = 2 * slowest
)

// churnResult is of one mode.
type churnResult struct {
	rounds int64
	// These count trainings. bySlowerHalf are among the counted ones.
	finished, wasted, unfinished, bySlowerHalf int
	// closest is the fewest rounds between two in which one device counted.
	closest int64
	// reached is 0 if the target accuracy never was.
	reached      time.Duration
	reachedRound int64
	accuracy     float64
}

func (r churnResult) wastedPercent() float64 { return 100 * float64(r.wasted) / float64(r.finished) }

func (r churnResult) slowerPercent() float64 {
	return 100 * float64(r.bySlowerHalf) / float64(r.finished-r.wasted)
}

func (b *bench) reportChurn(ctx context.Context, length time.Duration) {
	both := [2]churnResult{b.churn(ctx, "mode: sync", length), b.churn(ctx, "mode: async, max_staleness: 10", length)}
	fmt.Printf("| %d devices, %s | Sync | Async |\n|---|---|---|\n", churners, length)
	row := func(name string, cell func(churnResult) string) { printRow(name, both, cell) }
	row("Rounds", func(r churnResult) string { return fmt.Sprint(r.rounds) })
	row("Trainings finished, and left unfinished", func(r churnResult) string { return fmt.Sprintf("%d, %d", r.finished, r.unfinished) })
	row("Finished ones that were wasted", func(r churnResult) string { return fmt.Sprintf("%.1f%%", r.wastedPercent()) })
	row("The slower half's share of counted updates", func(r churnResult) string { return fmt.Sprintf("%.1f%%", r.slowerPercent()) })
	row("Fewest rounds between two of one device", func(r churnResult) string { return fmt.Sprint(r.closest) })
	row(fmt.Sprintf("Time to %.0f%% accuracy", 100*targetAccuracy), func(r churnResult) string {
		if r.reached == 0 {
			return "never"
		}
		return fmt.Sprintf("%.1f s, round %d", r.reached.Seconds(), r.reachedRound)
	})
	row("Accuracy at the end", func(r churnResult) string { return fmt.Sprintf("%.1f%%", 100*r.accuracy) })
	fmt.Println()
	synchronous, asynchronous := both[0], both[1]
	b.demand(synchronous.wastedPercent() <= 25, "sync rounds waste at most 25%%")
	b.demand(asynchronous.wastedPercent() <= 5, "async rounds waste at most 5%%")
	b.demand(min(synchronous.closest, asynchronous.closest) >= minSeparation, "no device counts again within %d rounds", minSeparation)
	b.demand(asynchronous.slowerPercent() >= 35, "the slower half gives at least 35%% in async rounds")
	b.demand(min(synchronous.reached, asynchronous.reached) > 0, "both modes reach the target accuracy")
	fmt.Println()
}

// churn gives both modes the same devices, data and spells.
func (b *bench) churn(ctx context.Context, mode string, length time.Duration) (result churnResult) {
	d := b.deploy(ctx, fmt.Sprintf("rounds: {%s, goal: %d, min_separation: %d}\ndevices: {select: {timeout: %s}}", mode, goal, minSeparation, 2*slowest))
	defer d.close()
	random := rand.New(rand.NewPCG(1, 1))
	plane := normal(random, 1)
	var test []example
	for len(test) < testExamples {
		test = append(test, drawExamples(random, plane, examplesEach)...)
	}
	fleet := make([]*churner, churners)
	for i := range fleet {
		fleet[i] = &churner{
			client: harness.Must(client.NewGateway(client.GatewayConfig{URL: d.url, ClientID: fmt.Sprint("device-", i)})),
			random: rand.New(rand.NewPCG(2, uint64(i))), examples: drawExamples(random, plane, examplesEach),
			takes: fastest + (slowest-fastest)*time.Duration(i)/(churners-1),
		}
		defer fleet[i].client.Close()
	}

	limited, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	group, running := errgroup.WithContext(limited)
	group.Go(func() error { return result.followAccuracy(running, d.releases, test) })
	for _, device := range fleet {
		group.Go(func() error { return device.live(running) })
	}
	harness.Check(group.Wait())
	harness.Check(ctx.Err())
	d.settle()
	result.count(fleet, d.readLedger(ctx))
	return result
}

func (r *churnResult) followAccuracy(ctx context.Context, releases *client.Client, test []example) error {
	began := time.Now()
	for release, err := range releases.Releases(ctx) {
		if ctx.Err() != nil {
			break
		} else if err != nil {
			return err
		}
		r.accuracy = accuracy(release.Model["w"].Floats(), test)
		if r.reached == 0 && r.accuracy >= targetAccuracy {
			r.reached, r.reachedRound = time.Since(began), release.Round
		}
	}
	return nil
}

// count holds what the devices sent against the ledger. The fleet is in the order of speed.
func (r *churnResult) count(fleet []*churner, h history) {
	r.rounds, r.closest = h.rounds, math.MaxInt64
	found := 0
	for i, device := range fleet {
		r.unfinished += device.unfinished
		var before int64
		for _, t := range device.finished {
			round, counted := h.countedIn[t.sent]
			if counted {
				if before > 0 {
					r.closest = min(r.closest, round-before)
				}
				before, found = round, found+1
			}
			if h.lastClosed.Sub(t.began) < judgedBefore {
				continue
			}
			r.finished++
			if !counted {
				r.wasted++
			} else if i >= churners/2 {
				r.bySlowerHalf++
			}
		}
	}
	if r.closest == math.MaxInt64 {
		harness.Fail("no device counted twice, so the run is too short to test min_separation")
	}
	if found != len(h.countedIn) {
		harness.Fail("the ledger counts %d updates, and the devices have receipts for %d of them", len(h.countedIn), found)
	}
}
