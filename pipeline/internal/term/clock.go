package term

import (
	"time"

	"github.com/fedstreamer/streamer/sources"
)

// clock gives a term its time.
type clock interface {
	// read gives the two times of a cut.Tick.
	read() (now, wall time.Time)
	// reach is told of each record before it is taken, and reports whether that moved the clock.
	reach(*sources.Record) bool
}

// wallClock is the clock of a live pipeline.
type wallClock func() time.Time

func (c wallClock) read() (now, wall time.Time) {
	now = c()
	return now, now
}

func (wallClock) reach(*sources.Record) bool { return false }

// recordClock runs on the records' timestamps, so a log is cut the same way each
// time. Its wall time stands still.
type recordClock struct{ now, began time.Time }

func (c *recordClock) read() (now, wall time.Time) { return c.now, c.began }

func (c *recordClock) reach(record *sources.Record) bool {
	c.now = time.UnixMilli(record.Timestamp)
	return true
}
