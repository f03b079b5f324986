package term

import (
	"github.com/fedstreamer/streamer/pipeline/internal/cut"
	"github.com/fedstreamer/streamer/pipeline/internal/feed"
	"github.com/fedstreamer/streamer/pipeline/internal/played"
)

// playback is what a term knows of a play into its source.
type playback struct {
	// script is nil if there is none.
	script *played.Script
	// mayBegin is set until the first record of windows, since a play may begin after the term.
	mayBegin bool
}

// findPlay has the cutter follow a play's script, if the source has one.
func (t *Term) findPlay() (err error) {
	if t.script != nil {
		return t.script.Read(t.ctx)
	}
	if t.script, err = played.Find(t.ctx, t.env); t.script == nil || err != nil {
		return err
	}
	t.cutter = played.Steer(t.cutter.(cut.Led), t.script, t.feed)
	t.folder.Continue(t.cutter, t.observer)
	return t.script.Resume(t.ctx, t.feed.Cursors())
}

// followPlay reads the script as far as a record.
func (t *Term) followPlay(head *feed.Reader) error {
	if t.mayBegin {
		t.mayBegin = false
		if err := t.findPlay(); err != nil {
			return err
		}
	}
	if t.script == nil {
		return nil
	}
	return t.script.Reach(t.ctx, head.Partition.Index, head.Record().Offset, head.BrokerTime())
}
