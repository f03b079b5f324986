package direct

import (
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/schemas"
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
		metrics := map[string]float64{}
		for _, leaf := range schemas.Flatten(h.Server.Metrics) {
			if value, isNumber := leaf.Value.(float64); isNumber {
				metrics[leaf.Path.String()] = value
			}
		}
		return reaches(stop, metrics)
	}
}
