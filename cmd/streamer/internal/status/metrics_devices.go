package status

import (
	"slices"

	"github.com/fedstreamer/streamer/pipeline/devices"
)

// collectDevices needs a snapshot with a Direction.
func (c collector) collectDevices(now Snapshot, gauge, counter sender) {
	d, direction := now.Status.Devices, now.Direction
	gauge("tasks_out", "Tasks that devices have yet to answer.", float64(d.Training), "task", devices.Train)
	gauge("tasks_out", "Tasks that devices have yet to answer.", float64(d.Evaluating), "task", devices.Evaluate)
	gauge("tasks_answered", "Answered tasks whose round or evaluation is still open.", float64(d.Answered))
	gauge("tasks_lapsed", "Lapsed tasks whose answers could still count.", float64(d.Lapsed))
	counter("tasks_total", "Tasks that the ledger has.", float64(d.TotalTasks))
	counter("updates_wasted_total", "Updates that this process has rejected, other than duplicates.", float64(direction.Wasted))
	gauge("clients_blocked", "Clients that an operator has blocked.", float64(d.Blocked))
	gauge("training_halted", "1 once no device may train, by the stop or the privacy budget.", oneIf(d.Halted != ""))
	gauge("training_done", "1 once the last evaluation has ended too.", oneIf(d.Done))

	gauge("evaluations_open", "Releases that are being evaluated.", float64(len(d.Evaluations)))
	counter("evaluations_failed_total", "Releases that have failed under this process.", float64(direction.Failures))
	counter("promotions_total", "Releases that have been promoted under this process.", float64(direction.Promotions))
	counter("rollbacks_total", "Rollbacks under this process.", float64(direction.Rollbacks))
	if d.Stable != nil {
		gauge("stable_release", "The release that was promoted last.", float64(*d.Stable))
	}
	if d.Evaluated == nil {
		return
	}
	gauge("evaluated_release", "The newest release whose evaluation has a result.", float64(d.Evaluated.Release))
	gauge("evaluation_failed", "1 if that release failed.", oneIf(d.Evaluated.Verdict == failed))
	// Names that devices make up must stay out of the labels.
	for _, name := range configuredMetrics(c.devices) {
		if value, measured := d.Evaluated.Metrics[name]; measured {
			gauge("evaluation_metric", "That release's result, for the metrics that the config names.", value, "metric", name)
		}
	}
}

// configuredMetrics gives the metrics that the config names, each once, with that of promote first.
func configuredMetrics(settings devices.Settings) (names []string) {
	add := func(name string) {
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if settings.Promotion != nil {
		add(settings.Promotion.Metric)
	}
	add(settings.Stop.Metric)
	if settings.Evaluation != nil {
		for _, clamp := range settings.Evaluation.Clamp {
			add(clamp.Metric)
		}
	}
	return names
}
