package pipeline

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/term"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Phase is what a pipeline is doing.
type Phase string

// The phases.
const (
	Stopped    Phase = ""
	StandingBy Phase = "standing_by"
	Recovering Phase = "recovering"
	Collecting Phase = "collecting"
	// Committing lasts until every sink has the round.
	Committing Phase = "committing"
)

// Status is a pipeline at one moment. Its counts start with the process.
type Status struct {
	Phase Phase `json:"phase"`
	// Round is the open round, and Admitted its updates so far.
	Round    int64 `json:"round"`
	Admitted int   `json:"admitted"`
	// Rounds has its defaults filled in.
	Rounds Rounds `json:"rounds"`
	// Deadline is zero unless the clock alone may close the round.
	Deadline time.Time `json:"deadline,omitzero"`
	// LastClosed is when the newest round closed, or the pipeline began.
	LastClosed time.Time `json:"last_closed,omitzero"`
	Waiting    int       `json:"waiting"`
	Unfinished int       `json:"unfinished"`

	TotalRounds   int64                    `json:"total_rounds"`
	TotalAdmitted int64                    `json:"total_admitted"`
	TotalRejected map[schemas.Reason]int64 `json:"total_rejected"`

	Partitions []PartitionStatus `json:"partitions"`
	Sinks      []SinkStatus      `json:"sinks"`
	// Budget is zero unless privacy is on.
	Budget BudgetStatus `json:"budget,omitzero"`
	// HelperAsked is zero unless the helper of secure aggregation owes an answer.
	HelperAsked time.Time `json:"helper_asked,omitzero"`
	// Devices is zero unless the pipeline directs them.
	Devices DevicesStatus `json:"devices,omitzero"`
	// Windows is nil unless rounds are windows. What it points to never changes.
	Windows *WindowsStatus `json:"windows,omitempty"`
}

// BudgetStatus is the privacy budget, in ε.
type BudgetStatus struct {
	Spent float64 `json:"spent"`
	Limit float64 `json:"limit"`
	// Exhausted means that it allows no further round.
	Exhausted bool `json:"exhausted"`
	// Renews is zero without privacy.period. Otherwise Spent is of the newest window's period,
	// which ends then, and Withholding says that it allowed that window nothing.
	Renews      time.Time `json:"renews,omitzero"`
	Withholding bool      `json:"withholding,omitempty"`
}

// PartitionStatus is how far a partition has been read.
type PartitionStatus struct {
	sources.Partition
	Next    int64 `json:"next"`
	End     int64 `json:"end"`
	Records int64 `json:"records"`
	Bytes   int64 `json:"bytes"`
	// Worker is empty unless a worker answers for the partition.
	Worker string `json:"worker,omitempty"`
}

func (p PartitionStatus) String() string {
	return fmt.Sprintf("%s: read up to offset %d of %d", p.Partition, p.Next, p.End)
}

// SinkStatus is an output's newest round, or -1, and why it is failing, if it is.
type SinkStatus struct {
	Name    string `json:"name"`
	Highest int64  `json:"highest"`
	Failure string `json:"failure,omitempty"`
}

// Monitor shows a running pipeline to other goroutines. Its zero value is ready.
type Monitor struct {
	mutex  sync.Mutex
	status Status
	rows   rowHistory
}

// Status is at most a second old while the pipeline is collecting.
func (m *Monitor) Status() Status {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	status := m.status
	status.TotalRejected, status.Partitions, status.Sinks = maps.Clone(status.TotalRejected), slices.Clone(status.Partitions), slices.Clone(status.Sinks)
	return status
}

func (m *Monitor) change(change func(*Status)) {
	if m != nil {
		m.mutex.Lock()
		defer m.mutex.Unlock()
		change(&m.status)
	}
}

func (m *Monitor) setPhase(phase Phase) { m.change(func(s *Status) { s.Phase = phase }) }

func (m *Monitor) setSink(name string, highest int64, failure error) {
	m.change(func(s *Status) {
		sink := SinkStatus{Name: name, Highest: highest}
		if failure != nil {
			sink.Failure = failure.Error()
		}
		if at := slices.IndexFunc(s.Sinks, func(other SinkStatus) bool { return other.Name == name }); at >= 0 {
			s.Sinks[at] = sink
		} else {
			s.Sinks = append(s.Sinks, sink)
		}
	})
}

func (m *Monitor) setHelper(asked time.Time) { m.change(func(s *Status) { s.HelperAsked = asked }) }

// watcher is a Monitor, or nil, as a term.Watcher.
type watcher struct{ *Monitor }

// StandingBy forgets what only an owner knows, which would otherwise be shown for ever.
func (w watcher) StandingBy() {
	w.change(func(s *Status) { s.Phase, s.Sinks, s.Windows = StandingBy, nil, nil })
}

func (w watcher) Recovering() { w.setPhase(Recovering) }

func (w watcher) Report(t *term.Term, closing bool) {
	w.change(func(s *Status) {
		s.describe(t.Status(), &w.rows)
		s.Phase = Collecting
		if closing {
			s.Phase = Committing
		}
	})
}

func (s *Status) describe(open term.Status, rows *rowHistory) {
	s.Round, s.Admitted, s.Rounds, s.Deadline = open.Round, open.Admitted, open.Rounds, open.Deadline
	s.LastClosed, s.Waiting, s.Unfinished, s.Budget = open.LastClosed, open.Waiting, open.Unfinished, BudgetStatus(open.Budget)
	s.TotalRounds, s.TotalAdmitted, s.TotalRejected = open.Totals.Committed, open.Totals.Admitted, maps.Clone(open.Totals.Rejected)
	s.Devices, s.Windows = describeDevices(open), describeWindows(open, rows)
	s.Partitions = s.Partitions[:0]
	for _, reader := range open.Partitions {
		partition := PartitionStatus{Partition: reader.Partition, Worker: open.Workers[reader.Partition]}
		partition.Next, partition.End, partition.Records, partition.Bytes = reader.Progress()
		s.Partitions = append(s.Partitions, partition)
	}
}
