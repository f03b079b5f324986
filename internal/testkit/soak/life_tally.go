package main

import (
	"errors"
	"fmt"
	"sync"
)

// What a long life counts. An event counts once, though it befalls both pipelines.
const (
	periodsLived    = "retention periods"
	deletions       = "deletions seen"
	deletedUpdates  = "records deleted in training"
	deletedRows     = "records deleted in windows"
	idleSpells      = "idle spells that emptied the topics"
	outages         = "outages longer than two windows"
	kills           = "kills"
	cleanStops      = "clean stops"
	quotaSpells     = "spells under a quota"
	secondsThrottle = "seconds throttled"
	rollbacks       = "rollbacks"
	replays         = "replays"
	roundsRetained  = "rounds whose updates were retained at a replay"
	roundsReplayed  = "rounds replayed"
	wrongClocks     = "records from wrong clocks"
)

var (
	counted = []string{
		periodsLived, deletions, deletedUpdates, deletedRows, idleSpells, outages, kills, cleanStops,
		quotaSpells, secondsThrottle, rollbacks, replays, roundsRetained, roundsReplayed, wrongClocks,
	}
	deletedRecords = map[string]string{"training": deletedUpdates, "windows": deletedRows}
)

type tally struct {
	mutex  sync.Mutex
	counts map[string]float64
}

func (t *tally) add(what string, n float64) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.counts == nil {
		t.counts = map[string]float64{}
	}
	t.counts[what] += n
}

func (t *tally) print() {
	for _, what := range counted {
		fmt.Printf("%7.0f %s\n", t.counts[what], what)
	}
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
