package main

import (
	"context"
	"encoding/json"
	"time"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/internal/kafka"
)

// position is where a record lies on the updates topic.
type position struct {
	partition int32
	offset    int64
}

// history is what the ledger's topic says. It is read here as docs/formats.md describes
// it, so that no figure rests on the server's own counts.
type history struct {
	// countedIn has the round of each update that counted.
	countedIn  map[position]int64
	rounds     int64
	lastClosed time.Time
	tasks      int
}

type entry struct {
	Kind, Cause string
	Round       int64
	Time        time.Time
	Given       []json.RawMessage
	Admitted    []struct {
		Partition int32
		// Each is an offset, a number of records, a first row and a number of rows.
		Runs [][4]int64
	}
}

func (d *deployment) readLedger(ctx context.Context) history {
	h := history{countedIn: map[position]int64{}}
	harness.Check(d.kafka.ReadValues(ctx, pipelineName+".ledger", 0, kafka.FromStart, false, func(value kafka.Value) error {
		var e entry
		if err := json.Unmarshal(value.Data, &e); err != nil {
			return err
		}
		h.add(&e)
		return nil
	}))
	if h.rounds == 0 || h.tasks == 0 {
		harness.Fail("the ledger has %d rounds and %d tasks", h.rounds, h.tasks)
	}
	return h
}

func (h *history) add(e *entry) {
	h.tasks += len(e.Given)
	if e.Kind != "round" || e.Cause == "abandoned" {
		return
	}
	h.rounds, h.lastClosed = e.Round, e.Time
	for _, admitted := range e.Admitted {
		for _, run := range admitted.Runs {
			for i := range run[1] {
				h.countedIn[position{admitted.Partition, run[0] + i}] = e.Round
			}
		}
	}
}
