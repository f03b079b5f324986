package status

import (
	"time"

	"github.com/fedstreamer/streamer/pipeline"
)

func collectWindows(w *pipeline.WindowsStatus, newest *windowResult, gauge, counter sender) {
	timestamp := func(name, help string, t time.Time) {
		if !t.IsZero() {
			gauge(name, help, unixSeconds(t))
		}
	}
	timestamp("watermark_timestamp_seconds", "The end of the newest window that is due or has closed.", w.Watermark)
	timestamp("fresh_until_timestamp_seconds", "When another window should have closed.", w.FreshUntil)
	timestamp("next_close_timestamp_seconds", "When the grace of the oldest open window ends.", w.Next.Due)
	gauge("windows_open", "Windows that hold rows.", float64(w.Open))
	counter("rows_read_total", "Rows that this process has read for windows, whatever became of them.", float64(w.Total.Read))
	const clocks = "Devices of the last hour whose clocks look wrong, up to 1,000."
	gauge("wrong_clocks", clocks, float64(w.FastClocks), "kind", "fast")
	gauge("wrong_clocks", clocks, float64(w.SlowClocks), "kind", "slow")
	if newest != nil {
		timestamp("window_end_timestamp_seconds", "The end of the newest window that has been released.", newest.End)
		gauge("window_devices", "Devices in that window.", float64(newest.Devices))
	}
}

func unixSeconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }
