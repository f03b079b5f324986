package status

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
)

// collector turns a Snapshot into metrics. Every label comes from the config or
// the cluster, never from a device.
type collector struct{ snapshot func() Snapshot }

func metricsHandler(name string, snapshot func() Snapshot) http.Handler {
	registry := prometheus.NewRegistry()
	named := prometheus.WrapRegistererWithPrefix("streamer_", prometheus.WrapRegistererWith(prometheus.Labels{"pipeline": name}, registry))
	named.MustRegister(collector{snapshot}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

var (
	partitionLabels = []string{"topic", "partition"}

	owner         = describe("owner", "1 if this process owns the pipeline, and 0 if it stands by.")
	ready         = describe("ready", "1 unless the process is recovering or something holds it up.")
	openRound     = describe("round", "The open round.")
	roundAdmitted = describe("round_admitted", "Updates in the open round.")
	roundGoal     = describe("round_goal", "Updates that close a round.")
	roundClosed   = describe("round_closed_timestamp_seconds", "When the newest round closed, or the pipeline began.")
	waiting       = describe("updates_waiting", "Updates that wait for a later round.")
	unfinished    = describe("updates_unfinished", "Updates that lack chunks.")
	rounds        = describe("rounds_total", "Rounds that this process has committed.")
	admitted      = describe("updates_admitted_total", "Updates in those rounds.")
	rejected      = describe("updates_rejected_total", "Updates that this process has rejected.", "reason")
	lag           = describe("partition_lag", "Offsets not read yet.", partitionLabels...)
	recordsRead   = describe("records_read_total", "Records read in this term.", partitionLabels...)
	bytesRead     = describe("bytes_read_total", "Bytes of their values.", partitionLabels...)
	sinkRound     = describe("sink_round", "The newest round that a sink holds.", "sink")
	sinkFailing   = describe("sink_failing", "1 while a sink fails.", "sink")
	workers       = describe("workers", "Workers that answer for a partition.")
	epsilonSpent  = describe("privacy_epsilon_spent", "The privacy budget spent.")
	epsilonBudget = describe("privacy_epsilon_budget", "The privacy budget.")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// Describe sends nothing, because which metrics exist depends on the phase.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	counter := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}
	now := c.snapshot()
	s := now.Status
	running := s.Phase == pipeline.Collecting || s.Phase == pipeline.Committing
	gauge(owner, oneIf(running || s.Phase == pipeline.Recovering))
	gauge(ready, oneIf(now.Ready))
	counter(rounds, s.TotalRounds)
	counter(admitted, s.TotalAdmitted)
	for _, reason := range schemas.Reasons() {
		counter(rejected, s.TotalRejected[reason], string(reason))
	}
	for _, sink := range s.Sinks {
		gauge(sinkRound, float64(sink.Highest), sink.Name)
		gauge(sinkFailing, oneIf(sink.Failure != ""), sink.Name)
	}
	if now.Budget != nil {
		gauge(epsilonSpent, now.Budget.Spent)
		gauge(epsilonBudget, now.Budget.Limit)
	}
	if !running {
		return
	}
	gauge(openRound, float64(s.Round))
	gauge(roundAdmitted, float64(s.Admitted))
	gauge(roundGoal, float64(s.Rounds.Goal))
	gauge(roundClosed, float64(s.LastClosed.UnixMilli())/1000)
	gauge(waiting, float64(s.Waiting))
	gauge(unfinished, float64(s.Unfinished))
	answering := map[string]bool{}
	for _, p := range s.Partitions {
		index := strconv.Itoa(int(p.Index))
		gauge(lag, float64(p.End-p.Next), p.Topic, index)
		counter(recordsRead, p.Records, p.Topic, index)
		counter(bytesRead, p.Bytes, p.Topic, index)
		answering[p.Worker] = true
	}
	delete(answering, "")
	if now.Distributed {
		gauge(workers, float64(len(answering)))
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
