// Package leader is a pipeline's side of secure aggregation: it asks the helper which seals
// open and for a batch's masks, and keeps the answers for recovery and replay.
package leader

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/sources"
)

const (
	// askWithin ends a request that the helper never answers, so that it is made again.
	askWithin = 5 * time.Minute
	// maxText bounds an answer that is not a vector.
	maxText = 1 << 20
)

// Helper asks one helper about one task. A helper that is down makes it wait.
type Helper struct {
	Task *masking.Task
	env  *setup.Env
	hash []byte
}

// NewHelper is given the task of a rule.
func NewHelper(env *setup.Env, task *masking.Task) *Helper {
	return &Helper{Task: task, env: env, hash: HashOf(task)}
}

// HashOf gives a task's as the ledger has it.
func HashOf(task *masking.Task) []byte {
	hash := task.Hash()
	return hash[:]
}

// Request is given the open round, and the newest that has had an answer.
func (h *Helper) Request(round, answered int64, reports []masking.Report) *masking.Request {
	return &masking.Request{Task: h.hash, Round: round, Answered: answered, Reports: reports}
}

// open says which seals open.
func (h *Helper) open(ctx context.Context, request *masking.Request) (opened masking.Opened, err error) {
	err = h.ask(ctx, masking.SealsRoute, request, maxText, nil, func(body []byte) bool {
		return json.Unmarshal(body, &opened) == nil && len(opened.Problems) == len(request.Reports)
	})
	return opened, err
}

// Masks gives the sum of a batch's. A *masking.Refusal with a reason of the batch's own is final.
// Before it asks again, it has stillWanted confirm that the batch's intent counts.
func (h *Helper) Masks(ctx context.Context, request *masking.Request, stillWanted func() error) (masks []byte, err error) {
	err = h.ask(ctx, masking.BatchRoute, request, max(h.Task.VectorBytes(), maxText), stillWanted, func(body []byte) bool {
		masks = body
		return len(body) == h.Task.VectorBytes()
	})
	return masks, err
}

// RefusesBatch gives the refusal in an error, if it concerns one batch and not the helper.
func RefusesBatch(err error) (refusal *masking.Refusal, refuses bool) {
	refusal, refuses = errors.AsType[*masking.Refusal](err)
	return refusal, refuses && refusal.Reason != masking.OtherTask && refusal.Reason != masking.Retired
}

func (h *Helper) ask(ctx context.Context, route string, request *masking.Request, limit int, beforeRetry func() error, read func(body []byte) bool) error {
	body, asked := setup.JSON(request), false
	if show := h.env.OnHelper; show != nil {
		show(time.Now())
		defer show(time.Time{})
	}
	return h.env.Retry(ctx, "ask the helper", func() error {
		if asked && beforeRetry != nil {
			if err := beforeRetry(); err != nil {
				return err
			}
		}
		asked = true
		status, answer, err := h.post(ctx, route, body, limit)
		if err == nil && status == http.StatusOK && read(answer) {
			return nil
		}
		var refusal masking.Refusal
		switch {
		case err != nil:
		case json.Unmarshal(answer, &refusal) != nil || refusal.Reason == "":
			err = fmt.Errorf("%s gave status %d and no answer of a helper", h.env.Helper.URL, status)
		case slices.Contains([]masking.Reason{masking.Unauthorized, masking.Busy, masking.Failed}, refusal.Reason):
			err = errors.New(refusal.Error())
		default:
			return &refusal
		}
		return fmt.Errorf("%w: %w", sources.ErrUnavailable, err)
	})
}

func (h *Helper) post(ctx context.Context, route string, body []byte, limit int) (status int, answer []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, askWithin)
	defer cancel()
	to := h.env.Helper
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(to.URL, "/")+route, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if to.Token != "" {
		request.Header.Set("Authorization", "Bearer "+to.Token)
	}
	client := *cmp.Or(to.Client, http.DefaultClient)
	// A redirect could lead to plain HTTP.
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(io.LimitReader(response.Body, int64(limit)+1))
	return response.StatusCode, answer, err
}
