package main

import (
	"errors"
	"fmt"
	"sync"
)

// What a long life counts. An event counts once, though it befalls both pipelines.
const (
	periodsLived     = "retention periods"
	deletions        = "deletions seen"
	deletedUpdates   = "records deleted in training"
	deletedRows      = "records deleted in windows"
	idleSpells       = "idle spells that emptied the topics"
	outages          = "outages longer than two windows"
	kills            = "kills"
	cleanStops       = "clean stops"
	quotaSpells      = "spells under a quota"
	secondsThrottle  = "seconds throttled"
	rollbacks        = "rollbacks"
	replays          = "replays"
	reachLooks       = "looks at the reach"
	roundsRetained   = "rounds whose updates were retained at those"
	roundsReached    = "of those within reach"
	secondsSuspended = "seconds more with retention suspended"
	roundsReplayed   = "rounds replayed"
	wrongClocks      = "records from wrong clocks"
)

var (
	counted = []string{
		periodsLived, secondsSuspended, deletions, deletedUpdates, deletedRows, idleSpells, outages, kills, cleanStops,
		quotaSpells, secondsThrottle, rollbacks, replays, roundsReplayed, reachLooks, roundsRetained, roundsReached, wrongClocks,
	}
	deletedRecords = map[string]string{"training": deletedUpdates, "windows": deletedRows}
)

type tally struct {
	mutex  sync.Mutex
	counts map[string]float64
	// mostMissed is the largest share of the retained rounds that was out of reach.
	mostMissed float64
}

func (t *tally) add(what string, n float64) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.counts == nil {
		t.counts = map[string]float64{}
	}
	t.counts[what] += n
}

func (t *tally) addReach(reached, retained int) {
	t.add(reachLooks, 1)
	t.add(roundsRetained, float64(retained))
	t.add(roundsReached, float64(reached))
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.mostMissed = max(t.mostMissed, float64(retained-reached)/float64(max(retained, 1)))
}

func (t *tally) print() {
	for _, what := range counted {
		fmt.Printf("%7.0f %s\n", t.counts[what], what)
	}
	fmt.Printf("%6.1f%% was the least reach\n", 100-100*t.mostMissed)
}

// check fails a run that lacked a kind of event, since it proves nothing of that.
func (t *tally) check() (err error) {
	for _, what := range counted {
		if t.counts[what] < 1 {
			err = errors.Join(err, fmt.Errorf("there were no %s", what))
		}
	}
	return err
}
