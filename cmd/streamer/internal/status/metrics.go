package status

import (
	"net/http"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/devices"
)

// collector turns a Snapshot into metrics. Every label comes from the config or
// the cluster, never from a device.
type collector struct {
	snapshot func() Snapshot
	devices  devices.Settings
}

// sender takes each label as a name and then its value.
type sender func(name, help string, value float64, labels ...string)

func metricsHandler(name string, own collector) http.Handler {
	registry := prometheus.NewRegistry()
	labelled := prometheus.WrapRegistererWith(prometheus.Labels{"pipeline": name}, registry)
	prefixed := prometheus.WrapRegistererWithPrefix("streamer_", labelled)
	prefixed.MustRegister(own)
	// Dashboards expect the standard names, and the first release gave these the prefix.
	for _, registerer := range []prometheus.Registerer{labelled, prefixed} {
		registerer.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// Describe sends nothing, because which metrics exist depends on the phase.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	senderOf := func(kind prometheus.ValueType) sender {
		return func(name, help string, value float64, labels ...string) {
			var names, values []string
			for pair := range slices.Chunk(labels, 2) {
				names, values = append(names, pair[0]), append(values, pair[1])
			}
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, names, nil), kind, value, values...)
		}
	}
	gauge, counter := senderOf(prometheus.GaugeValue), senderOf(prometheus.CounterValue)
	now := c.snapshot()
	s := now.Status
	running := s.Phase == pipeline.Collecting || s.Phase == pipeline.Committing
	gauge("owner", "1 if this process owns the pipeline, and 0 if it stands by.", oneIf(running || s.Phase == pipeline.Recovering))
	gauge("ready", "1 unless the process is recovering or something holds it up.", oneIf(now.Ready))
	counter("rounds_total", "Rounds that this process has committed.", float64(s.TotalRounds))
	counter("updates_admitted_total", "Updates in those rounds, each counted once.", float64(s.TotalAdmitted))
	for _, reason := range reasonsOf(s) {
		counter("updates_rejected_total", "Updates that this process has rejected.", float64(s.TotalRejected[reason]), "reason", string(reason))
	}
	for _, sink := range s.Sinks {
		gauge("sink_round", "The newest round that a sink holds.", float64(sink.Highest), "sink", sink.Name)
		gauge("sink_failing", "1 while a sink fails.", oneIf(sink.Failure != ""), "sink", sink.Name)
	}
	if now.Budget != nil {
		gauge("privacy_epsilon_spent", "The privacy budget spent.", now.Budget.Spent)
		gauge("privacy_epsilon_budget", "The privacy budget.", now.Budget.Limit)
		if !s.Budget.Renews.IsZero() {
			gauge("privacy_period_spent", "1 while windows show nothing, because their period's budget is spent.", oneIf(s.Budget.Withholding))
		}
	}
	if now.Direction != nil {
		c.collectDevices(now, gauge, counter)
	}
	if !running {
		return
	}
	gauge("round", "The open round.", float64(s.Round))
	gauge("round_admitted", "Updates in the open round.", float64(s.Admitted))
	gauge("round_goal", "Updates that close a round.", float64(s.Rounds.Goal))
	gauge("round_closed_timestamp_seconds", "When the newest round closed, or the pipeline began.", unixSeconds(s.LastClosed))
	gauge("updates_waiting", "Updates that wait for a later round.", float64(s.Waiting))
	gauge("updates_unfinished", "Updates that lack chunks.", float64(s.Unfinished))
	if s.Windows != nil {
		collectWindows(s.Windows, now.newestWindow, gauge, counter)
	}
	answering := map[string]bool{}
	for _, p := range s.Partitions {
		labels := []string{"topic", p.Topic, "partition", strconv.Itoa(int(p.Index))}
		gauge("partition_lag", "Offsets not read yet.", float64(p.End-p.Next), labels...)
		counter("records_read_total", "Records read in this term.", float64(p.Records), labels...)
		counter("bytes_read_total", "Bytes of their values.", float64(p.Bytes), labels...)
		answering[p.Worker] = true
	}
	delete(answering, "")
	if now.Distributed {
		gauge("workers", "Workers that answer for a partition.", float64(len(answering)))
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
