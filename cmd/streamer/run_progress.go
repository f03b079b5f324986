package main

import (
	"context"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/progress"
	"github.com/fedstreamer/streamer/cmd/streamer/internal/status"
	"github.com/fedstreamer/streamer/pipeline"
)

// watchRun shows a run's progress through a backlog if it has an end, and logs
// an alarm while nothing gets through. It returns when the context ends.
func watchRun(ctx context.Context, app *app, monitor *pipeline.Monitor, hasEnd bool) {
	shown := progress.New(app.stderr, "records")
	defer shown.Clear()
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var nextAlarm time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			s := monitor.Status()
			if alarm := status.Alarm(s); alarm != "" && now.After(nextAlarm) {
				nextAlarm = now.Add(time.Minute)
				app.logger.Error(alarm)
			}
			var read int64
			for _, partition := range s.Partitions {
				read += partition.Records
			}
			if total := read + status.Lag(s); hasEnd && total > 0 {
				shown.Show(read, total, fmt.Sprintf("read %d of %d records, in round %d", read, total, s.Round))
			}
		}
	}
}
