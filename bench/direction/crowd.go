package main

import (
	"context"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/bench/internal/harness"
)

const (
	mostMegabytes = 300
	// mostGrowth is how many times the small crowd's records or bytes for each task the large one may cause.
	mostGrowth = 1.5
)

// topics has the ends of the names of all that such a pipeline may write to.
var topics = []string{"checkins", "tasks", "ledger", "updates", "model", "rejects", "state", "copies"}

type crowdResult struct {
	size, tasks            int
	seen, checkIns, rounds int64
	owner, gateway         float64
	records                map[string]int64
	// bytes is of the values on all topics.
	bytes int64
}

func (r crowdResult) perTask(topics ...string) (share float64) {
	for _, topic := range topics {
		share += float64(r.records[topic]) / float64(r.tasks)
	}
	return share
}

func (r crowdResult) bytesPerTask() float64 { return float64(r.bytes) / float64(r.tasks) }

func (b *bench) reportCrowds(ctx context.Context, few, many int, length time.Duration) {
	both := [2]crowdResult{b.crowd(ctx, few, length), b.crowd(ctx, many, length)}
	fmt.Printf("| Devices, for %s | %d | %d |\n|---|---|---|\n", length, few, many)
	row := func(name string, cell func(crowdResult) string) { printRow(name, both, cell) }
	row("Devices that were answered", func(r crowdResult) string { return fmt.Sprint(r.seen) })
	row("Check-ins answered", func(r crowdResult) string { return fmt.Sprint(r.checkIns) })
	row("Rounds, and tasks", func(r crowdResult) string { return fmt.Sprintf("%d, %d", r.rounds, r.tasks) })
	row("Peak memory of the owner", func(r crowdResult) string { return fmt.Sprintf("%.0f MB", r.owner) })
	row("Peak memory of the gateway", func(r crowdResult) string { return fmt.Sprintf("%.0f MB", r.gateway) })
	for _, topic := range topics {
		row("Records for each task: "+topic, func(r crowdResult) string { return fmt.Sprintf("%.2f", r.perTask(topic)) })
	}
	row("Records for each task, in all", func(r crowdResult) string { return fmt.Sprintf("%.2f", r.perTask(topics...)) })
	row("Bytes for each task, in all", func(r crowdResult) string { return fmt.Sprintf("%.0f", r.bytesPerTask()) })
	fmt.Println()
	small, large := both[0], both[1]
	b.demand(small.seen == int64(small.size) && large.seen == int64(large.size), "every device was answered")
	b.demand(max(small.owner, large.owner) < mostMegabytes, "the owner stays under %d MB", mostMegabytes)
	growth := large.perTask(topics...) / small.perTask(topics...)
	b.demand(growth <= mostGrowth, "%d times the devices cause at most %v times the records for each task: %.2f", many/few, mostGrowth, growth)
	growth = large.bytesPerTask() / small.bytesPerTask()
	b.demand(growth <= mostGrowth, "and at most %v times the bytes: %.2f", mostGrowth, growth)
}

func (b *bench) crowd(ctx context.Context, size int, length time.Duration) crowdResult {
	d := b.deploy(ctx, fmt.Sprintf("rounds: {goal: %d, min_separation: %d}\ndevices: {select: {timeout: 10s}}", goal, minSeparation))
	defer d.close()
	limited, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	devices := newCrowd(d.url, size, length/2)
	harness.Check(devices.play(limited))
	harness.Check(ctx.Err())
	d.settle()
	h := d.readLedger(ctx)
	result := crowdResult{
		size: size, tasks: h.tasks, seen: devices.seen.Load(), checkIns: devices.checkIns.Load(), rounds: h.rounds,
		owner: d.owner.Megabytes(), gateway: d.gateway.Megabytes(), records: map[string]int64{},
	}
	for _, topic := range topics {
		records, bytes := d.written(ctx, topic)
		result.records[topic], result.bytes = records, result.bytes+bytes
	}
	if result.records["checkins"] == 0 || result.records["tasks"] == 0 {
		harness.Fail("the topics of check-ins and tasks were not found")
	}
	return result
}
