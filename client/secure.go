package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/internal/format/textfile"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	maxEnrolmentBytes = 64 << 10
	// stalenessWithin bounds the look for a newer release, which only refines a discount.
	stalenessWithin = 5 * time.Second
)

var errClearReport = errors.New("a device that pins a task does not evaluate, since a report travels in the clear")

// ErrNeedsTask comes from Send and Work, with nothing sent, if the client has no Task and
// a release or a check-in has said that the pipeline is secure.
var ErrNeedsTask = errors.New("the pipeline takes only masked updates, and this client would send in the clear: " +
	"set its Task to the file that `streamer task` wrote")

func (c *Client) checkCanSend() error {
	if c.masker == nil && c.held.isSecure() {
		return ErrNeedsTask
	}
	return nil
}

// masker is what a device that pins a task keeps.
type masker struct {
	sealer    *masking.Sealer
	enrolment *masking.Enrolment
	// client is the id that the pipeline sees, or empty if each update has its own.
	client string

	fetched fetched
	sent    sent
}

// newMasker gives nil if no task is named.
func newMasker(taskPath, enrolmentPath, client string) (*masker, error) {
	if taskPath == "" {
		if enrolmentPath != "" {
			return nil, errors.New("an Enrolment needs a Task, without which updates go in the clear")
		}
		return nil, nil
	}
	task, err := masking.ReadTask(taskPath)
	if err != nil {
		return nil, fmt.Errorf("reading the task: %w", err)
	}
	m := &masker{sealer: masking.NewSealer(task), client: client}
	if enrolmentPath != "" {
		m.enrolment, err = readEnrolment(enrolmentPath)
		if err != nil {
			return nil, fmt.Errorf("reading the enrolment: %w", err)
		}
		m.client = cmp.Or(client, m.enrolment.Client)
	}
	// A trial finds a wrong key or enrolment before the device has trained.
	if _, err := m.sealer.Mask(masking.Vector{}, m.client, 1, masking.Digest{}, m.enrolment); err != nil {
		return nil, fmt.Errorf("client %q cannot seal for %s: %w", m.client, taskPath, err)
	}
	return m, nil
}

func readEnrolment(path string) (*masking.Enrolment, error) {
	data, err := textfile.ReadSmall(path, maxEnrolmentBytes)
	if err != nil {
		return nil, err
	}
	var enrolment masking.Enrolment
	text, err := textfile.Decode(data)
	// The cause is left out, as it might quote the key.
	if err != nil || json.Unmarshal([]byte(text), &enrolment) != nil || enrolment.Client == "" {
		return nil, fmt.Errorf("%s is not an enrolment as `streamer enrol` writes one", path)
	}
	return &enrolment, nil
}

func (m *masker) remember(release schemas.Release) error {
	base, err := newBase(m.sealer.Task, release)
	if err != nil {
		return fmt.Errorf("release %d does not fit the task: %w", release.Round, err)
	}
	return m.fetched.add(base)
}

// mask gives all that may travel of an update.
func (c *Client) mask(ctx context.Context, update schemas.ClientUpdate) (schemas.ClientUpdate, error) {
	if update.UpdateID == "" {
		return c.maskAfresh(ctx, update)
	}
	name := sentName{client: update.ClientID, id: update.UpdateID, round: update.Round}
	earlier, found, err := c.masker.sent.find(name)
	if found {
		return earlier, err
	}
	masked, err := c.maskAfresh(ctx, update)
	if err != nil {
		return masked, err
	}
	return c.masker.sent.add(name, masked)
}

func (c *Client) maskAfresh(ctx context.Context, update schemas.ClientUpdate) (none schemas.ClientUpdate, _ error) {
	if update.ClientID == "" {
		return none, errors.New("a seal binds the client's id, so the update or the config needs a ClientID")
	}
	base, err := c.baseOf(ctx, update.Round)
	if err != nil {
		return none, err
	}
	sealer := c.masker.sealer
	change, err := base.change(sealer.Task, update, c.held.asValues())
	if err != nil {
		return none, err
	}
	weight := 1.0
	if update.Weight != nil {
		weight = *update.Weight
	}
	vector, err := sealer.Encode(change, weight, c.staleness(ctx, base.round))
	if err != nil {
		return none, err
	}
	report, err := sealer.Mask(vector, update.ClientID, base.round+1, base.digest, c.masker.enrolment)
	if err != nil {
		return none, err
	}
	words := schemas.Tensor{DType: schemas.Uint32, Shape: []int{sealer.Words()}, Data: vector.Data}
	if vector.Wide {
		words.DType = schemas.Uint64
	}
	return schemas.ClientUpdate{
		ClientID: update.ClientID, UpdateID: report.Sealed.String(), Round: report.Round, Variables: schemas.Model{masking.Column: words},
	}, nil
}

// baseOf gives the release that an update for a round was trained from.
func (c *Client) baseOf(ctx context.Context, round int64) (*base, error) {
	kept, err := c.masker.fetched.before(round)
	if kept != nil || err != nil {
		return kept, err
	}
	data, err := c.fetch(ctx, round-1)
	if err != nil {
		return nil, fmt.Errorf("fetching release %d again: %w", round-1, err)
	}
	release, err := decode(data)
	if err != nil {
		return nil, err
	}
	again, err := newBase(c.masker.sealer.Task, release)
	if err != nil || again.round != round-1 || !c.masker.fetched.has(again) {
		return nil, twoModels(round - 1)
	}
	return again, nil
}

// staleness counts the rounds that have closed since a release, if the task discounts by that.
func (c *Client) staleness(ctx context.Context, release int64) int64 {
	if task := c.masker.sealer; !task.Discount || task.MaxStaleness == 0 {
		return 0
	}
	limited, cancel := context.WithTimeout(ctx, stalenessWithin)
	defer cancel()
	newest := c.masker.fetched.highest()
	// If the pipeline does not answer, what the device has seen must do.
	if told, err := c.transport.newest(limited, newest); err == nil {
		newest = max(newest, told)
	}
	return newest - release
}
