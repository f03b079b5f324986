package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/schemas"
)

// CheckIn is a device's request for a task.
type CheckIn struct {
	// Attributes has the text, numbers and bools that devices.select.where tests.
	Attributes map[string]any
	// Only, unless empty, is the one kind of task that the device can do: "train" or "evaluate".
	Only string
	// Wait is how long a gateway may hold the request for a task to come.
	Wait time.Duration
}

// CheckIn asks for a task. Until its update or report has been sent, or GiveUp is called,
// asking again gives the same one.
func (c *Client) CheckIn(ctx context.Context, request CheckIn) (devices.Task, error) {
	in := &plan.CheckIn{Client: c.id, Attributes: request.Attributes, Only: request.Only}
	in.Finished, in.GaveUp = c.held.ended()
	answer, err := persist(ctx, func() (plan.Answer, error) { return c.transport.checkIn(ctx, in, request.Wait) })
	if err != nil {
		return devices.Task{}, fmt.Errorf("checking in: %w", err)
	}
	if c.masker != nil && answer.Kind == plan.Train && answer.Round != answer.Release+1 {
		// The seal would name another model than the device trained from.
		return devices.Task{}, fmt.Errorf("checking in: the pipeline asks for round %d from release %d, which a masked update cannot be", answer.Round, answer.Release)
	}
	c.held.take(answer)
	return devices.Task(answer), nil
}

// GiveUp frees the place of the last task for another device. It tries once, since the task expires anyway.
func (c *Client) GiveUp(ctx context.Context) error {
	id := c.held.giveUp()
	if id == 0 {
		return nil
	}
	_, err := c.transport.checkIn(ctx, &plan.CheckIn{Client: c.id, GaveUp: id, Relay: plan.Note}, 0)
	return err
}

// ErrNoRelease says that the topic does not have a release, or no longer has.
var ErrNoRelease = errors.New("there is no such release")

// Fetch gives the release of a round, such as a task names.
func (c *Client) Fetch(ctx context.Context, round int64) (schemas.Release, error) {
	data, err := c.fetch(ctx, max(round, 0))
	if err != nil {
		return schemas.Release{}, fmt.Errorf("fetching release %d: %w", round, err)
	}
	release, err := c.receive(data)
	if err == nil && c.masker != nil && release.Round != max(round, 0) {
		return schemas.Release{}, fmt.Errorf("fetching release %d: the pipeline gave release %d", round, release.Round)
	}
	return release, err
}

// Stable gives the release that was promoted last.
func (c *Client) Stable(ctx context.Context) (schemas.Release, error) {
	data, err := c.fetch(ctx, -1)
	if err != nil {
		return schemas.Release{}, fmt.Errorf("fetching the stable release: %w", err)
	}
	return decode(data)
}

func (c *Client) fetch(ctx context.Context, round int64) ([]byte, error) {
	data, err := persist(ctx, func() ([]byte, error) { return c.transport.fetch(ctx, round) })
	if err == nil && data == nil {
		err = ErrNoRelease
	}
	return data, err
}

// Report sends the Weight and Metrics that a device has measured of the release that Round
// names. It returns once Kafka has stored them. A gateway's refusal is an *Error.
// A client with a Task refuses, since a report is not masked.
func (c *Client) Report(ctx context.Context, report schemas.ClientUpdate) error {
	if c.masker != nil {
		return errClearReport
	}
	report.ClientID = cmp.Or(report.ClientID, c.id)
	value, err := schemas.EncodeUpdates(report)
	if err == nil {
		_, err = persist(ctx, func() (any, error) { return nil, c.transport.report(ctx, report.ClientID, value) })
	}
	if err != nil {
		return fmt.Errorf("sending a report: %w", err)
	}
	if report.ClientID == c.id {
		c.held.finish(plan.Evaluate, report.Round)
	}
	return nil
}

// heldTask lets a check-in say how the last task ended, which the pipeline may not have read yet.
type heldTask struct {
	mu               sync.Mutex
	task             plan.Answer
	finished, gaveUp int64
	// secure is set if the pipeline has said that it takes only masked updates.
	secure bool
}

func (h *heldTask) take(answer plan.Answer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if answer.ID != 0 {
		h.task, h.finished, h.gaveUp = answer, 0, 0
	}
	if answer.Kind == plan.Train {
		h.secure = answer.Secure
	}
}

func (h *heldTask) noteRelease(release schemas.Release) {
	h.mu.Lock()
	defer h.mu.Unlock()
	// A task tells of the pipeline as it is now, and its release may be from before a change of the config.
	if h.task.Kind != plan.Train || h.task.Release < release.Round {
		h.secure = release.Secure
	}
}

func (h *heldTask) isSecure() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.secure
}

func (h *heldTask) finish(kind string, round int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.task.Kind == kind && plan.Answers(kind, h.task.Release, round) {
		h.finished, h.gaveUp = h.task.ID, 0
	}
}

func (h *heldTask) asValues() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.task.AsValues
}

func (h *heldTask) giveUp() (id int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.finished == 0 {
		h.gaveUp = h.task.ID
	}
	return h.gaveUp
}

func (h *heldTask) ended() (finished, gaveUp int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.finished, h.gaveUp
}

// encodeCheckIn refuses here what the pipeline would.
func encodeCheckIn(in *plan.CheckIn) ([]byte, *plan.CheckIn, error) {
	value, err := json.Marshal(in)
	if err != nil {
		return nil, nil, err
	}
	read, err := plan.ReadCheckIn("", value)
	return value, read, err
}
