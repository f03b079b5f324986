package simulation

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"

	"github.com/fedstreamer/streamer/executor/training"
	"github.com/fedstreamer/streamer/helper"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/pipeline/store"
)

// helperHost runs the real helper, with no socket, and keeps its own record of what that answers.
type helperHost struct {
	*world
	options helper.Options
	task    *masking.Sealer
	// service is nil while the helper is down.
	service *helper.Service
	// downUntil, unless nil, is a command that must end before it starts again.
	downUntil *process
	starts    int
	answered  []*answeredBatch
	// masks has what each device added to its update, by the update's id.
	masks map[string][]int64
	// answers is the leader's store, and backup the same with nothing deleted.
	answers, backup store.MemoryCopies
}

func newHelperHost(w *world) *helperHost {
	h := &helperHost{world: w, options: helper.Options{Dir: w.t.TempDir()}, masks: map[string][]int64{}}
	key, err := helper.Keygen(h.options.Dir)
	w.must(err)
	plain, err := training.New(h.withTask(w.operator.settings.training()))
	w.must(err)
	r := w.plan.terms.rounds
	h.options.Task, err = plain.NewTask(training.Task{
		Model: modelOf(w.plan.initial).Specs(), Min: r.Min, Goal: r.Goal, MaxStaleness: r.MaxStaleness, Discount: r.Staleness == "inverse_sqrt", HelperKey: key,
	})
	w.must(err)
	task, err := masking.ParseTask(h.options.Task)
	w.must(err)
	h.task = masking.NewSealer(task)
	h.start()
	return h
}

func (h *helperHost) withTask(s training.Settings) training.Settings {
	s.Secure = h.options.Task
	if !h.plan.private {
		s.Aggregate.MaxWeight = new(maxWeight)
	}
	return s
}

func (h *helperHost) start() {
	var err error
	h.service, err = helper.Open(h.options)
	h.must(err)
	h.starts++
}

func (h *helperHost) stop() {
	if h.service != nil {
		h.must(h.service.Close())
		h.service = nil
	}
}

func (h *helperHost) moves() []move {
	switch {
	case h.downUntil != nil && !h.downUntil.gone && !h.calm:
		return nil
	case h.service == nil:
		return []move{{1, func() { h.counts["helper restart"]++; h.note("the helper starts"); h.start() }}}
	case h.calm:
		return nil
	}
	moves := []move{{0.02, func() { h.note("the helper stops"); h.stop() }}}
	if len(h.answered) > 0 {
		moves = append(moves, move{0.03, h.cheat})
	}
	if h.ledger.round() < 0 {
		return moves
	}
	if e := h.ledger.chain[len(h.ledger.chain)-1]; e.Intended != nil {
		weight := 0.1
		if h.hasAnswered(e.Intended) {
			weight = 0.3
		}
		moves = append(moves, move{weight, func() { h.interrupt(e) }})
	}
	return moves
}

// interrupt comes between an intent and its round, which chance alone would seldom do. A command
// waits a while for the round, so the helper stays down until it has ended.
func (h *helperHost) interrupt(intent *entry) {
	h.note("%s is paused after its intent, and the helper stops", intent.writer.name)
	intent.writer.paused = true
	h.stop()
	member := pick(h.world, h.rowsOf(intent.Intended)...)
	switch {
	case h.plan.retention && h.chance(0.4):
		h.retention.deleteBefore(member.at.Partition, member.at.Offset+1)
	case h.plan.directed:
		commands{h.world}.setBlocked("block command", replay.Block, member.client)
		h.downUntil = h.processes[len(h.processes)-1]
	case h.ledger.round() > 0:
		h.operator.rollBack()
		h.downUntil = h.processes[len(h.processes)-1]
	}
}

// cheat is a leader that breaks the rules. It asks for part of the newest batch with a report of
// its own, in that round or the next. The difference of the answers would show one device's mask.
func (h *helperHost) cheat() {
	newest := h.answered[len(h.answered)-1]
	request := newest.request
	own, err := h.task.Mask(h.task.NewVector(), "invented", request.Reports[0].Round, request.Reports[0].Model(), nil)
	h.must(err)
	request.Round += pick[int64](h.world, 0, 1, 1)
	request.Reports = append([]masking.Report{own}, request.Reports[1:]...)
	h.note("a cheat asks for round %d", request.Round)
	var refusal masking.Refusal
	h.must(json.NewDecoder(h.serve(nil, masking.BatchRoute, request).Body).Decode(&refusal))
	h.counts["cheat refused as "+string(refusal.Reason)]++
}

func (h *helperHost) serve(by *process, route string, request masking.Request) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	if h.service == nil {
		response.WriteHeader(http.StatusBadGateway)
		return response
	}
	body, err := json.Marshal(request)
	h.must(err)
	h.service.ServeHTTP(response, httptest.NewRequestWithContext(context.Background(), http.MethodPost, route, bytes.NewReader(body)))
	if route == masking.BatchRoute && response.Code == http.StatusOK {
		h.checkAnswer(&answeredBatch{request: request, masks: bytes.Clone(response.Body.Bytes()), asker: by, start: h.starts})
	}
	return response
}

type helperClient struct{ *process }

func (p *process) helper() store.Helper {
	return store.Helper{URL: "http://127.0.0.1", Client: &http.Client{Transport: helperClient{p}}}
}

func (c helperClient) RoundTrip(sent *http.Request) (*http.Response, error) {
	var request masking.Request
	body, err := io.ReadAll(sent.Body)
	if err := errors.Join(err, sent.Body.Close(), json.Unmarshal(body, &request)); err != nil {
		return nil, err
	}
	h, route, responses := c.world.helper, sent.URL.Path, make(chan *httptest.ResponseRecorder, 2)
	ask := &call{name: fmt.Sprint("ask the helper ", route, " in round ", request.Round), step: askingSeals}
	ask.effect = func() { responses <- h.serve(c.process, route, request) }
	if route == masking.BatchRoute {
		ask.step, ask.made = askingMasks, func() { h.checkIntended(c.process, request) }
	}
	if err := c.write(true, ask); err != nil {
		return nil, err
	}
	return (<-responses).Result(), nil
}

type answersClient struct{ *process }

func (c answersClient) Append(ctx context.Context, value []byte) error {
	h, value := c.world.helper, bytes.Clone(value)
	return c.write(true, &call{name: "append an answer", step: storingAnswer, effect: func() {
		h.must(errors.Join(h.answers.Append(ctx, value), h.backup.Append(ctx, value)))
	}})
}

func (c answersClient) Read(ctx context.Context, from int64, visit func([]byte, int64) error) error {
	h, values := c.world.helper, map[int64][]byte{}
	err := c.read(fmt.Sprint("read answers at ", from), func() {
		answers := &h.answers
		if h.retention.restored {
			answers = &h.backup
		}
		h.must(answers.Read(ctx, from, func(value []byte, next int64) error {
			values[next] = value
			return nil
		}))
	})
	if err != nil {
		return err
	}
	for _, next := range slices.Sorted(maps.Keys(values)) {
		if err := visit(values[next], next); err != nil {
			return err
		}
	}
	return nil
}

func (c answersClient) DeleteBefore(ctx context.Context, position int64) error {
	h := c.world.helper
	return c.write(true, &call{name: fmt.Sprint("delete answers before ", position), effect: func() {
		h.counts["deleted answers"]++
		h.must(h.answers.DeleteBefore(ctx, position))
	}})
}
