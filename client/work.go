package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/schemas"
)

// Device is what Work does with tasks. One of its functions may be nil, and then it is
// given no task of that kind. Each may change the model that it gets.
type Device struct {
	// Train gives the trained values, whatever kind of update the pipeline takes.
	Train func(ctx context.Context, model schemas.Model, task devices.Task) (schemas.Model, Measures, error)
	// Evaluate measures a model on the device's own data.
	Evaluate func(ctx context.Context, model schemas.Model, task devices.Task) (Measures, error)
	// Attributes, unless nil, gives those of each check-in.
	Attributes func() map[string]any
}

// Measures goes with an update or makes a report.
type Measures struct {
	// Weight is usually the number of examples. 0 stands for the default of 1.
	Weight  float64
	Metrics map[string]float64
}

func (m Measures) weight() *float64 {
	if m.Weight == 0 {
		return nil
	}
	return &m.Weight
}

// giveUpWithin bounds the last request of a device that is leaving.
const giveUpWithin = 2 * time.Second

// Work checks in, and trains or evaluates as it is told, until the pipeline is done. Then
// it gives the round of the last release. An error of the device's functions ends it, and
// frees the task's place. An update that is not finite only costs its task. A client with a
// Task never calls Evaluate.
func (c *Client) Work(ctx context.Context, device Device) (last int64, err error) {
	if c.masker != nil {
		if device.Train == nil && device.Evaluate != nil {
			return 0, errClearReport
		}
		device.Evaluate = nil
	}
	request := CheckIn{Wait: pollSeconds * time.Second}
	switch {
	case device.Train == nil && device.Evaluate == nil:
		return 0, errors.New("a Device needs Train or Evaluate")
	case device.Train == nil:
		request.Only = devices.Evaluate
	case device.Evaluate == nil:
		request.Only = devices.Train
	}
	for err == nil {
		if device.Attributes != nil {
			request.Attributes = device.Attributes()
		}
		var task devices.Task
		switch task, err = c.CheckIn(ctx, request); {
		case err != nil:
		case task.Kind == devices.Done:
			return task.Release, nil
		case task.Kind == devices.Wait:
			err = wait.For(ctx, time.Duration(task.RetryAfter*float64(time.Second)))
		default:
			err = c.doOrGiveUp(ctx, &device, task)
		}
	}
	return 0, err
}

func (c *Client) doOrGiveUp(ctx context.Context, device *Device, task devices.Task) error {
	err := c.do(ctx, device, task)
	if err == nil {
		return nil
	}
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), giveUpWithin)
	defer cancel()
	// The next check-in says it again, and otherwise the task expires.
	_ = c.GiveUp(leaving)
	refusal, _ := errors.AsType[*Error](err)
	switch {
	case errors.Is(err, ErrNoRelease) && task.Release == 0:
		return fmt.Errorf("%w; the pipeline needs model.init, and a release to its model topic", err)
	case errors.Is(err, ErrNoRelease), errors.Is(err, errCannot), errors.Is(err, errNotFinite), errors.Is(err, masking.ErrNotFinite),
		refusal != nil && refusal.Reason == string(schemas.ReasonNonFinite):
		return nil
	default:
		return err
	}
}

var (
	// errCannot is a task that was given to the client before it said what it can do.
	errCannot    = errors.New("the device cannot do this kind of task")
	errNotFinite = errors.New("the change to the model is not finite")
)

func (c *Client) do(ctx context.Context, device *Device, task devices.Task) error {
	trains := task.Kind == devices.Train && device.Train != nil
	if !trains && (task.Kind != devices.Evaluate || device.Evaluate == nil) {
		return errCannot
	}
	if err := c.checkCanSend(); err != nil {
		return err
	}
	release, err := c.Fetch(ctx, task.Release)
	if err != nil {
		return err
	}
	if trains {
		return c.train(ctx, device, task, release.Model)
	}
	measured, err := device.Evaluate(ctx, release.Model, task)
	if err != nil {
		return err
	}
	return c.Report(ctx, schemas.ClientUpdate{Round: task.Release, Weight: measured.weight(), Metrics: measured.Metrics})
}

func (c *Client) train(ctx context.Context, device *Device, task devices.Task, model schemas.Model) error {
	kind := task.Updates
	if c.masker != nil {
		// Send subtracts the release.
		kind = "values"
	}
	// before has the variables whose changes are sent.
	before := schemas.Model{}
	for name, tensor := range model {
		if (kind == "deltas" || kind == "gradients") && tensor.DType.IsFloat() && !slices.Contains(task.AsValues, name) {
			tensor.Data = slices.Clone(tensor.Data)
			before[name] = tensor
		}
	}
	trained, measured, err := device.Train(ctx, model, task)
	if err != nil {
		return err
	}
	update := schemas.ClientUpdate{Round: task.Round, Weight: measured.weight(), Metrics: measured.Metrics, Kind: kind, Variables: schemas.Model{}}
	for name, tensor := range trained {
		if err := tensor.Check(); err != nil {
			return fmt.Errorf("the trained variable %q: %w", name, err)
		}
		// One of another size is sent as it is, for the pipeline to name the fault.
		if initial, changes := before[name]; changes && initial.Len() == tensor.Len() {
			if tensor, err = change(initial, tensor, kind == "gradients"); err != nil {
				return err
			}
		}
		update.Variables[name] = tensor
	}
	_, err = c.Send(ctx, update)
	return err
}

// change gives trained − initial, or its opposite, in place of the initial values.
func change(initial, trained schemas.Tensor, opposite bool) (schemas.Tensor, error) {
	var from, to [256]float64
	size, trainedSize := initial.DType.Size(), trained.DType.Size()
	for start := 0; start < initial.Len(); start += len(from) {
		count := min(len(from), initial.Len()-start)
		block := initial.Data[start*size:][:count*size]
		kernels.Widen(from[:count], initial.DType, block)
		kernels.Widen(to[:count], trained.DType, trained.Data[start*trainedSize:][:count*trainedSize])
		for i := range count {
			if opposite {
				to[i] = from[i] - to[i]
			} else {
				to[i] -= from[i]
			}
		}
		if !kernels.Narrow(block, initial.DType, to[:count]) {
			return initial, errNotFinite
		}
	}
	initial.Shape = trained.Shape
	return initial, nil
}
