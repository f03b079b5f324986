package helper

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

type metrics struct {
	handler                             http.Handler
	batches, repeats, reports, badSeals prometheus.Counter
	refusals                            *prometheus.CounterVec
}

func newMetrics(h *history) *metrics {
	const prefix = "streamer_helper_"
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: prefix + name, Help: help})
	}
	gauge := func(name, help string, value func() float64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help}, value)
	}
	gauge("round", "The newest round answered.", func() float64 { return float64(h.newest.Load()) })
	gauge("stopped", "1 if the key is retired or the store has failed.", func() float64 {
		if h.check() != nil {
			return 1
		}
		return 0
	})
	if h.budget.Load() != nil {
		gauge("epsilon", "The privacy spent by the device that has spent most.", func() float64 { return h.budget.Load().epsilon() })
	}
	return &metrics{
		handler:  promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		batches:  counter("batches_total", "Batches answered for the first time."),
		repeats:  counter("repeats_total", "Batches answered again."),
		reports:  counter("reports_total", "Reports in batches answered for the first time."),
		badSeals: counter("bad_seals_total", "Reports that did not open at admission."),
		refusals: factory.NewCounterVec(prometheus.CounterOpts{Name: prefix + "refusals_total", Help: "Requests refused."}, []string{"reason"}),
	}
}

func (m *metrics) countBatch(b *batch, isRepeat bool) {
	if isRepeat {
		m.repeats.Inc()
		return
	}
	m.batches.Inc()
	m.reports.Add(float64(len(b.reports)))
}

func (m *metrics) serve(w http.ResponseWriter, r *http.Request) error {
	m.handler.ServeHTTP(w, r)
	return nil
}
