package direct

import (
	"fmt"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/schemas"
	"maps"
	"slices"
	"strings"
)

func reaches(stop devices.Stop, metrics map[string]float64) bool {
	value, measured := metrics[stop.Metric]
	return stop.Metric != "" && measured && shortfall(stop.Better, value, stop.Reaches) <= 0
}

// hasStopped holds a history against today's settings, so raising them lets training go on.
func hasStopped(settings *devices.Settings, h *history.History) bool {
	switch stop := settings.Stop; {
	case stop.Rounds > 0 && h.Tip.Round >= stop.Rounds:
		return true
	case stop.Metric == "":
		return false
	case settings.Evaluation != nil:
		return h.Roster.Reached != nil && reaches(stop, h.Roster.Reached.Metrics)
	default:
		return reaches(stop, roundMetrics(h))
	}
}

func roundMetrics(h *history.History) map[string]float64 {
	metrics := map[string]float64{}
	for _, leaf := range schemas.Flatten(h.Server.Metrics) {
		if value, isNumber := leaf.Value.(float64); isNumber {
			metrics[leaf.Path.String()] = value
		}
	}
	return metrics
}

// warnIfStopIsUnmeasured catches a misspelt stop.metric, which would never stop training.
func (d *Director) warnIfStopIsUnmeasured(metrics map[string]float64) {
	metric := d.env.Devices.Stop.Metric
	if _, measured := metrics[metric]; metric == "" || measured || len(metrics) == 0 || d.warnedOfStop {
		return
	}
	d.warnedOfStop = true
	d.env.Logger.Warn("devices do not report stop.metric", "metric", metric, "reported", fmt.Sprintf("%.200s", strings.Join(slices.Sorted(maps.Keys(metrics)), ", ")))
}
