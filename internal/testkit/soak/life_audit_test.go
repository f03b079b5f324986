package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRecomputeWindowsNoticesEachFault(t *testing.T) {
	l := &life{beat: time.Second}
	fourRows := func() map[position]row {
		return map[position]row{
			{0, 0}: {id: "1", device: "a", time: 1000, level: 3, sound: true},
			{0, 1}: {id: "2", device: "a", time: 1999, level: 4, sound: true},
			{0, 2}: {id: "3", device: "b", time: 5},
			{0, 3}: {id: "4", device: "b", time: 2000, level: 5},
		}
	}
	results, err := l.recomputeWindows(fourRows(), twoRounds(t), nil)
	require.NoError(t, err)
	assert.Equal(t, map[cell]result{{1, 1000, "a"}: {2, 7}, {2, 2000, "b"}: {1, 5}}, results)

	for want, spoilt := range map[string]struct {
		offset int64
		row    row
	}{
		"never counted":  {2, row{id: "3", sound: true}},
		"no new row":     {1, row{id: "1", time: 1000}},
		"of one window":  {3, row{id: "4", time: 1000}},
		"of two windows": {1, row{id: "2", time: 3000}},
	} {
		rows := fourRows()
		rows[position{0, spoilt.offset}] = spoilt.row
		_, err := l.recomputeWindows(rows, twoRounds(t), nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestOnlyOneSoundUpdateMayExpireInASpell(t *testing.T) {
	updates := map[position]*update{{0, 0}: {id: "0"}, {0, 1}: {id: "1"}, {0, 2}: {id: "2"}, {0, 3}: {id: "3"}, {0, 4}: {id: "4"}}
	expired := map[position]string{{0, 2}: "expired", {0, 4}: "expired"}
	assert.NoError(t, demandSoundUpdates(updates, map[string]int{"4": 1}, twoRounds(t), expired))
	assert.ErrorContains(t, demandSoundUpdates(updates, nil, twoRounds(t), expired), "never counted")
	assert.ErrorContains(t, demandSoundUpdates(updates, map[string]int{"4": 1}, twoRounds(t), nil), "never counted")
}

func TestTallyDemandsEachKindOfEvent(t *testing.T) {
	var happened tally
	for _, what := range counted {
		assert.ErrorContains(t, happened.check(), what)
		happened.add(what, 1)
	}
	assert.NoError(t, happened.check())
}
