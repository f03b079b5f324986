// Package status shows a running pipeline to people and to monitoring: a page,
// Prometheus metrics, health checks, and its state in words.
package status

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/internal/system/plural"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	chartsOutput = "status page"
	saveEvery    = 10 * time.Second
)

// Options sets up a Server.
type Options struct {
	Name, Listen, Token string
	Pprof               bool
	// ChartsFile keeps the charts through restarts.
	ChartsFile string
	// LookUp tells what became of a client's recent updates.
	LookUp func(ctx context.Context, client string) ([]Explanation, error)
	// LookUpDevice tells how a client has been directed.
	LookUpDevice func(ctx context.Context, client string) (*replay.Device, error)
	Logger       *slog.Logger
}

// Server serves one pipeline. It only reads.
type Server struct {
	options     Options
	distributed bool
	monitor     *pipeline.Monitor
	devices     devices.Settings
	charts      *charts
	faults      faults
	// lookingUp lets one look-up at a time read the topic.
	lookingUp sync.Mutex

	listener net.Listener
	http     *http.Server
	stop     context.CancelFunc
	tasks    sync.WaitGroup
}

// Snapshot is the answer to GET /api/status.
type Snapshot struct {
	Name string    `json:"name"`
	Time time.Time `json:"time"`
	Verdict
	Ready       bool                                `json:"ready"`
	Status      pipeline.Status                     `json:"status"`
	Distributed bool                                `json:"distributed"`
	Budget      *Budget                             `json:"budget,omitempty"`
	Examples    map[schemas.Reason][]store.Rejected `json:"examples,omitempty"`
	// Direction is nil unless the pipeline directs devices.
	Direction *Direction `json:"direction,omitempty"`
	// ChartsRevision changes whenever GET /api/charts has.
	ChartsRevision int64 `json:"charts_revision,omitempty"`

	newestWindow *windowResult
}

// Budget is the privacy budget, in ε.
type Budget struct {
	Spent float64 `json:"spent"`
	Limit float64 `json:"limit"`
}

// Serve starts serving, and adds to a pipeline's config what feeds the server.
func Serve(options Options, config *pipeline.Config) (*Server, error) {
	listener, err := net.Listen("tcp", options.Listen)
	if err != nil {
		return nil, fmt.Errorf("http.listen: %w", err)
	}
	if config.Monitor == nil {
		config.Monitor = new(pipeline.Monitor)
	}
	s := &Server{
		options: options, listener: listener, monitor: config.Monitor, distributed: config.Exchange != nil,
		devices: config.Devices, charts: newCharts(),
		faults: faults{next: config.Rejects, latest: map[schemas.Reason][]store.Rejected{}, troubles: map[string]string{}},
	}
	s.charts.queries = queriesOf(config.Rule)
	s.charts.load(options.ChartsFile)
	config.Rejects, config.OnTrouble = &s.faults, s.faults.setTrouble
	config.Outputs = append(slices.Clip(config.Outputs), pipeline.Output{Name: chartsOutput, Manager: s.charts})
	config.EvaluationOutputs = append(slices.Clip(config.EvaluationOutputs), pipeline.Output{Name: chartsOutput, Manager: evaluationCharts{s.charts, configuredMetrics(config.Devices)}})
	config.StableOutputs = append(slices.Clip(config.StableOutputs), pipeline.Output{Name: chartsOutput, Manager: stableCharts{s.charts}})

	ctx, stop := context.WithCancel(context.Background())
	s.stop, s.http = stop, &http.Server{
		Handler: s.routes(), BaseContext: func(net.Listener) context.Context { return ctx },
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(options.Logger.Handler(), slog.LevelDebug),
	}
	s.tasks.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			options.Logger.Error("the status page has stopped", "error", err)
		}
	})
	s.tasks.Go(func() { s.keepSaving(ctx) })
	return s, nil
}

// URL is the page's address.
func (s *Server) URL() string { return "http://" + s.listener.Addr().String() + "/" }

// Close stops serving.
func (s *Server) Close() error {
	s.stop()
	err := s.http.Close()
	s.tasks.Wait()
	return err
}

func (s *Server) keepSaving(ctx context.Context) {
	for stopped := false; !stopped; {
		stopped = wait.For(ctx, saveEvery) != nil
		if err := s.charts.save(s.options.ChartsFile); err != nil {
			s.options.Logger.Warn("cannot save the status page's charts", "error", err)
		}
	}
}

func (s *Server) snapshot() Snapshot {
	status, now := s.monitor.Status(), time.Now()
	status.Sinks = slices.DeleteFunc(status.Sinks, func(sink pipeline.SinkStatus) bool { return sink.Name == chartsOutput })
	if status.Phase == pipeline.Stopped && !status.Devices.Done {
		// The server starts just before the pipeline does.
		status.Phase = pipeline.Recovering
	}
	examples, troubles := s.faults.snapshot()
	snapshot := Snapshot{
		Name: s.options.Name, Time: now, Verdict: Describe(status, now), Status: status,
		Distributed: s.distributed, Examples: examples, Direction: s.direction(status), ChartsRevision: s.charts.revision.Load(),
		newestWindow: s.charts.newestWindow(status.Round),
	}
	unserved := slices.DeleteFunc(slices.Clone(status.Partitions), func(p pipeline.PartitionStatus) bool { return p.Worker != "" || p.Next == p.End })
	if s.distributed && len(unserved) > 0 {
		troubles = append(troubles, fmt.Sprintf("No worker answers for %s with a backlog. Is `streamer worker` running?", plural.Count(len(unserved), "partition")))
	}
	snapshot.Ready = status.Phase != pipeline.Recovering && len(troubles) == 0
	if status.Windows != nil && len(troubles) > 0 {
		snapshot.Headline = "Results are held up."
	}
	snapshot.Problems = append(troubles, snapshot.Problems...)
	if budget := status.Budget; budget.Limit > 0 && status.Phase != pipeline.StandingBy {
		snapshot.Budget = &Budget{Spent: budget.Spent, Limit: budget.Limit}
	}
	return snapshot
}
