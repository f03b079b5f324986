package pipeline

import (
	"cmp"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/term"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
)

// WindowsStatus says whether the results of windows are fresh and complete.
type WindowsStatus struct {
	// Watermark is the end of the newest window that is due or has closed, or zero before the first.
	Watermark time.Time `json:"watermark,omitzero"`
	// FreshUntil is when another window should have closed, if rows keep coming in their
	// own time. It lies in the past while a history is loaded.
	FreshUntil time.Time `json:"fresh_until"`
	// Open counts the windows that hold rows, and Backfill those of them that opened after
	// devices had passed them. Where windows slide, these count panes.
	Open     int `json:"open"`
	Backfill int `json:"backfill"`
	// Next is the oldest of the others, or zero.
	Next NextWindow `json:"next,omitzero"`

	// Total starts with the process, and LastHour covers its last hour.
	Total    RowCounts `json:"total"`
	LastHour RowCounts `json:"last_hour"`

	// FastClocks and SlowClocks count, up to 1,000, the devices of the last hour whose
	// clocks look wrong. WorstClocks has the five that are furthest off.
	FastClocks  int          `json:"fast_clocks"`
	SlowClocks  int          `json:"slow_clocks"`
	WorstClocks []WrongClock `json:"worst_clocks,omitempty"`
}

// NextWindow is the window that is to close next.
type NextWindow struct {
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	// Due is when its grace ends, so that devices can close it.
	Due time.Time `json:"due"`
	// Deadline is when the clock closes it, unless more devices send rows for it.
	Deadline time.Time `json:"deadline"`
}

// RowCounts has the rows that were read, and what became of rows. Only a window's closing
// shows that its rows count, and most faults.
type RowCounts struct {
	Read  int64 `json:"read"`
	Late  int64 `json:"late"`
	Early int64 `json:"early"`
	// Faulty rows were rejected for any other reason than being duplicates.
	Faulty  int64 `json:"faulty"`
	Counted int64 `json:"counted"`
}

func countRows(open term.Status) RowCounts {
	rows := RowCounts{Read: open.Windows.RowsRead, Counted: open.Totals.Admitted}
	for reason, count := range open.Totals.Rejected {
		switch reason {
		case schemas.ReasonLate:
			rows.Late = count
		case schemas.ReasonEarly:
			rows.Early = count
		case schemas.ReasonDuplicate:
		default:
			rows.Faulty += count
		}
	}
	return rows
}

// WrongClock is a device whose clock looks wrong.
type WrongClock struct {
	ClientID string `json:"client_id"`
	// Ahead is how many seconds its newest row lay past its arrival. A slow clock's is negative.
	Ahead float64 `json:"ahead_seconds"`
}

func describeWindows(open term.Status, rows *rowHistory) *WindowsStatus {
	rules, from := open.Rounds, open.Windows
	if rules.Mode != rounds.Window {
		return nil
	}
	total := countRows(open)
	status := &WindowsStatus{
		Watermark: from.Watermark, FreshUntil: from.FreshUntil, Open: from.Open, Backfill: from.Backfill, Next: NextWindow(from.Next),
		Total: total, LastHour: rows.lastHour(total, open.Time), FastClocks: from.Clocks.Fast, SlowClocks: from.Clocks.Slow,
	}
	if status.FreshUntil.IsZero() {
		// No window has closed, so this counts from when the pipeline began.
		status.FreshUntil = open.LastClosed.Add(cmp.Or(rules.Slide, rules.Window) + rules.Grace + rules.Idle)
	}
	for _, clock := range from.Clocks.Worst {
		status.WorstClocks = append(status.WorstClocks, WrongClock{ClientID: clock.Client, Ahead: float64(clock.AheadMS) / 1000})
	}
	return status
}

// rowHistory has the counts of each minute of the last hour, and of the one before those.
type rowHistory struct {
	before  RowCounts
	minutes []rowMinute
}

type rowMinute struct {
	began time.Time
	total RowCounts
}

func (h *rowHistory) lastHour(total RowCounts, now time.Time) RowCounts {
	for len(h.minutes) > 0 && now.Sub(h.minutes[0].began) > time.Hour {
		h.before, h.minutes = h.minutes[0].total, h.minutes[1:]
	}
	if len(h.minutes) == 0 || now.Sub(h.minutes[len(h.minutes)-1].began) >= time.Minute {
		h.minutes = append(h.minutes, rowMinute{began: now})
	}
	h.minutes[len(h.minutes)-1].total = total
	return RowCounts{
		Read: total.Read - h.before.Read, Late: total.Late - h.before.Late, Early: total.Early - h.before.Early,
		Faulty: total.Faulty - h.before.Faulty, Counted: total.Counted - h.before.Counted,
	}
}
