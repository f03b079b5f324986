package pipeline

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/pipeline/internal/commit"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/term"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources"
)

// Driver runs a pipeline for a test: on the caller's goroutine, with no broker,
// and with a clock that only the test moves. Each call returns once the pipeline
// has done all that it can.
type Driver struct {
	process  *term.Process
	source   *sources.Memory
	released *sinks.Memory
	rejected rejectList
	fleet    driverFleet
	term     *term.Term
	clock    time.Time
	// retries counts the failures since a call began.
	retries int
}

const maxDriverRetries = 1000

// NewDriver starts a pipeline. Its Source must be nil or a *sources.Memory, and
// its Election and Exchange are not used. It has Plans of its own, and CheckIns and
// Reports too unless those are a *sources.Memory.
func NewDriver(config Config) (*Driver, error) {
	d := &Driver{
		source: sources.NewMemory(1), released: sinks.NewMemory(), clock: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	if config.Source != nil {
		var ok bool
		if d.source, ok = config.Source.(*sources.Memory); !ok {
			return nil, errors.New("a Driver's source must be a *sources.Memory")
		}
	}
	d.rejected.next, config.Exchange = config.Rejects, nil
	config.Source, config.Rejects = d.source, &d.rejected
	config.Outputs = append(slices.Clip(config.Outputs), Output{Name: "driver", Manager: d.released})
	d.fleet.attach(&config)
	var err error
	if d.process, err = config.process(); err != nil {
		return nil, err
	}
	env := d.process.Env
	env.Inline, env.Now, env.Retrier.Sleep = true, d.Now, d.sleep
	if err := d.Restart(); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Send appends one record with those updates as its rows.
func (d *Driver) Send(partition int32, updates ...schemas.ClientUpdate) error {
	value, err := schemas.EncodeUpdates(updates...)
	if err != nil {
		return err
	}
	return d.SendRecord(partition, sources.Record{Value: value})
}

// SendRecord appends any record. Without a timestamp it gets the clock's.
func (d *Driver) SendRecord(partition int32, record sources.Record) error {
	if record.Timestamp == 0 {
		record.Timestamp = d.clock.UnixMilli()
	}
	d.source.Append(partition, record)
	return d.settle()
}

// Advance moves the clock on.
func (d *Driver) Advance(by time.Duration) error {
	d.clock = d.clock.Add(by)
	return d.settle()
}

// Restart drops the pipeline as a crash would, and recovers it from its stores.
func (d *Driver) Restart() (err error) {
	d.Close()
	d.retries = 0
	if d.term, err = d.process.Begin(context.Background(), commit.Unelected{}, -1); err != nil {
		return err
	}
	return d.settle()
}

// Now is the clock.
func (d *Driver) Now() time.Time { return d.clock }

// Releases lists the value of each round from 1 on.
func (d *Driver) Releases() []sinks.KeyedValue { return d.released.Values() }

// Rejected lists the rejections, with any that a restart repeated.
func (d *Driver) Rejected() []Rejected { return slices.Clone(d.rejected.all) }

// Close stops the pipeline. Restart starts it again.
func (d *Driver) Close() {
	if d.term != nil {
		d.term.Close()
		d.term = nil
	}
}

func (d *Driver) settle() error {
	if d.term == nil {
		return errors.New("the pipeline has stopped; Restart starts it again")
	}
	d.retries = 0
	for {
		busy, err := d.term.Step()
		superseded, _ := errors.AsType[*ledger.SupersededError](err)
		switch {
		case errors.Is(err, term.ErrFinished):
			return d.term.Finish()
		case errors.Is(err, commit.ErrRolledBack), superseded != nil && superseded.By.ByOperator():
			return d.Restart()
		case superseded != nil:
			d.Close()
			return ErrFenced
		case err != nil:
			d.Close()
			return err
		case !busy:
			return nil
		}
	}
}

func (d *Driver) sleep(_ context.Context, pause time.Duration) error {
	d.retries++
	if d.retries > maxDriverRetries {
		return errors.New("a sink or store keeps failing; the log says why")
	}
	d.clock = d.clock.Add(pause)
	return nil
}

type rejectList struct {
	all  []Rejected
	next RejectWriter
}

func (l *rejectList) WriteRejects(ctx context.Context, rejected []Rejected) error {
	if l.next != nil {
		if err := l.next.WriteRejects(ctx, rejected); err != nil {
			return err
		}
	}
	l.all = append(l.all, rejected...)
	return nil
}
