package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/demo"
	"github.com/fedstreamer/streamer/cmd/streamer/internal/progress"
)

// demoProgress shows training as a line every few rounds, above a progress bar
// if it is on a terminal.
type demoProgress struct {
	app                   *app
	firstRound, lastRound int64
	started               time.Time
	bar                   *progress.Display
	latest                demo.Progress
}

func newDemoProgress(app *app, firstRound, lastRound int64) *demoProgress {
	return &demoProgress{app: app, firstRound: firstRound, lastRound: lastRound, started: time.Now(), bar: progress.New(app.stderr, "rounds")}
}

func (p *demoProgress) show(now demo.Progress) {
	p.latest = now
	// Training is worth finishing even if its progress cannot be shown.
	if now.Round <= p.firstRound+2 || now.Round%5 == 0 || now.Round >= p.lastRound {
		fmt.Fprintf(logWriter{p.app}, "round %3d  %3d updates  held-out accuracy %5.1f%%\n", now.Round, now.Clients, 100*now.Accuracy)
	}
	p.bar.ShowBar(min(now.Round, p.lastRound)-p.firstRound, p.lastRound-p.firstRound)
}

// finish reports how training ended, and passes on its error.
func (p *demoProgress) finish(err error) error {
	p.bar.Clear()
	if errors.Is(err, context.Canceled) {
		fmt.Fprintf(p.app.stderr, "Stopped after round %d. Run the demo again to carry on.\n", max(p.firstRound, p.latest.Round))
	}
	if err != nil {
		return err
	}
	return p.app.print("Held-out accuracy: %.1f%% after round %d, in %s.\nOn the way, devices dropped out %d times, resent %d updates and sent %d with a NaN.\n",
		100*p.latest.Accuracy, p.latest.Round, time.Since(p.started).Round(100*time.Millisecond),
		p.latest.DroppedOut, p.latest.Resent, p.latest.SentNaN)
}
