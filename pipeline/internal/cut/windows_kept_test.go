package cut

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// bookSize counts the bytes that a checkpoint takes for windows.
func (s *scenario) bookSize() int {
	saved, err := json.Marshal(s.book.windows.save())
	require.NoError(s.t, err)
	return len(saved)
}

func TestAMonthOfWindowsKeepsNoMoreThanItsFirstDays(t *testing.T) {
	for _, rules := range []string{"window=2h slide=10m", "window=10m amend_for=6h", "window=1h slide=10m amend_for=6h"} {
		s := &scenario{t: t}
		s.play("rounds mode=window " + rules)
		w, largest := s.cutter.(*windows), map[bool][2]int{}
		for step := range 30 * 24 * 6 {
			now := s.now.Sub(epoch)
			s.play(fmt.Sprintf("send a at=%v, b at=%v", now, now))
			if step%18 == 17 {
				s.play(fmt.Sprintf("send c at=%v on=1", now-time.Hour))
				early, held := now < 72*time.Hour, len(w.kept.summarized)+len(w.trailing.byClock)+len(w.trailing.inOrder)+len(w.amendments.stale)
				largest[early] = [2]int{max(largest[early][0], s.bookSize()), max(largest[early][1], held)}
			}
			s.play("wait 10m")
		}
		assert.Greater(t, s.book.round, int64(4000), rules)
		assert.Less(t, largest[false][0], largest[true][0]*5/4, rules)
		assert.LessOrEqual(t, largest[false][1], largest[true][1]*5/4, rules)
	}
}

// scatter has one device send rows far in the past, each in a window of its own.
func (s *scenario) scatter(rows int) {
	for i := range rows {
		s.play(fmt.Sprintf("arrive x at=%v", time.Duration(i-rows)*time.Hour))
	}
	s.play("read")
	s.play("wait 1m")
	s.play("progress")
}

func liveFleet(t *testing.T, rules string) *scenario {
	s := &scenario{t: t}
	for _, line := range []string{"rounds mode=window " + rules, "send a at=0m, b at=0m", "wait 1m", "send a at=1m, b at=1m"} {
		s.play(line)
	}
	return s
}

func TestOneDevicesScatteredPanesAreForgottenAsTheirWindowsAreReleased(t *testing.T) {
	s := liveFleet(t, "window=5m slide=1m")
	const rows = 2 * deferAlone
	s.scatter(rows)
	assert.Greater(t, s.book.round, int64(5*(rows-1)))
	assert.Less(t, len(s.book.Panes()), 5)
}

func TestOneDevicesEmptyPanesStayAmendableWithinItsShare(t *testing.T) {
	s := liveFleet(t, "window=10m slide=1m amend_for=24h")
	s.scatter(maxAlone / 5)
	s.play("wait 20m")
	s.play("progress")
	assert.Greater(t, s.book.round, int64(2*maxAlone))
	assert.Less(t, len(s.book.Panes()), maxAlone+100)
}

// The gaps between them are more than the closed periods can tell apart.
func TestASparseHistoryGetsEveryWindowThatHoldsARow(t *testing.T) {
	s := liveFleet(t, "window=2m slide=1m")
	const rows = 3 * maxPeriods / 2
	for i := range rows {
		s.play(fmt.Sprintf("arrive d%d at=%v", i%10, time.Duration(i-rows)*time.Hour))
	}
	for _, line := range []string{"read", "wait 1m", "wait 25h"} {
		s.play(line)
	}
	assert.Equal(t, int64(3+2*rows), s.book.round)
}

func TestASlidingWindowWaitsForItsPanesThatWereDeferred(t *testing.T) {
	s := &scenario{t: t}
	s.play("rounds mode=window window=3m slide=1m")
	const panes = 2 * deferAlone
	s.busy = true
	s.play("wait 1000h")
	for i := range panes {
		s.play(fmt.Sprintf("arrive x at=%dm", i))
	}
	s.play(fmt.Sprintf("arrive y at=%dm", panes-1))
	s.play("send x at=1000h, y at=1000h")
	s.busy = false
	s.play("wait 1m")
	require.GreaterOrEqual(t, s.book.round, int64(panes))
	// Each pane is in two windows beside its own.
	assert.Equal(t, 2*panes, strings.Count(s.transcript.String(), "with the pane"))
}

// Thinning the closed periods may cover a pane that is still open.
func TestAPaneIsKeptWhileAnOpenOneNeedsIt(t *testing.T) {
	s := liveFleet(t, "window=2m slide=1m")
	w := s.cutter.(*windows)
	w.open.late.add(ledger.Period{Start: epoch.UnixMilli(), End: epoch.Add(time.Hour).UnixMilli()})
	s.play("progress")
	assert.NotNil(t, w.kept.find(epoch.UnixMilli()))
}
