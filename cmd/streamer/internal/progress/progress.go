// Package progress shows long work: as a bar on a terminal, and as a plain line
// now and then elsewhere. The work goes on even if it cannot be shown.
package progress

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const lineEvery = 2 * time.Second

// Display shows one piece of work.
type Display struct {
	to   io.Writer
	unit string
	bar  *progressbar.ProgressBar
	// lastLine is when the last plain line was written.
	lastLine time.Time
}

// New prepares a display of work that is counted in some unit.
func New(to io.Writer, unit string) *Display { return &Display{to: to, unit: unit} }

// Show takes how much is done of a total, which is -1 if unknown, and the same
// as a line.
func (d *Display) Show(done, total int64, line string) {
	if IsTerminal(d.to) {
		d.ShowBar(done, total)
	} else if now := time.Now(); now.Sub(d.lastLine) >= lineEvery || done == total {
		d.lastLine = now
		fmt.Fprintln(d.to, line)
	}
}

// ShowBar is Show for work that prints lines of its own.
func (d *Display) ShowBar(done, total int64) {
	if !IsTerminal(d.to) {
		return
	}
	if d.bar == nil {
		d.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(d.to), progressbar.OptionSetDescription(d.unit),
			progressbar.OptionShowCount(), progressbar.OptionThrottle(50*time.Millisecond), progressbar.OptionClearOnFinish())
	} else if total != d.bar.GetMax64() {
		d.bar.ChangeMax64(total)
	}
	_ = d.bar.Set64(done)
}

// Clear takes the bar off the screen, until the next Show.
func (d *Display) Clear() {
	if d.bar != nil {
		_ = d.bar.Clear()
	}
}

// IsTerminal reports whether a stream is one.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
