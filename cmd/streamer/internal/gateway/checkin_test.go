package gateway_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/pipelinetest"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/schemas"
)

// runLive runs the pipeline until it ends or the test does, and gives a function that waits for that.
func runLive(t *testing.T, p *pipelinetest.Project, overrides ...string) (wait func()) {
	ctx, cancel := context.WithCancel(p.Context)
	opened, err := config.Open(ctx, p.Config(overrides...), config.Options{Logger: p.Logger()})
	require.NoError(t, err)
	opened.Config.Election = nil
	ended := make(chan error, 1)
	go func() {
		_, err := opened.Run(ctx)
		ended <- errors.Join(err, opened.Close())
	}()
	wait = sync.OnceFunc(func() { assert.NoError(t, <-ended) })
	t.Cleanup(func() { cancel(); wait() })
	return wait
}

func runWorker(t *testing.T, p *pipelinetest.Project, overrides ...string) {
	ctx, cancel := context.WithCancel(p.Context)
	cfg, ended := p.Config(overrides...), make(chan error)
	go func() { ended <- config.RunWorker(ctx, cfg, config.Options{Logger: p.Logger()}) }()
	t.Cleanup(func() { cancel(); assert.NoError(t, <-ended) })
}

func (d device) checkIn(query, body string) (task devices.Task) {
	d.t.Helper()
	require.NoError(d.t, json.Unmarshal(d.post("/v1/checkin"+query, []byte(body)).is(http.StatusOK).body, &task))
	return task
}

func (d device) task() devices.Task { return d.checkIn("?wait=120", `{"attributes": {"version": 12}}`) }

func TestDevicesAreDirectedFromTheFirstTaskToDone(t *testing.T) {
	r := newRig(t, filled(0, 2), `rounds: {goal: 1}
devices: {select: {extra: 0, where: "version >= 12"}, config: {rate: 1.0, name: "007"}}
evaluation: {goal: 1, every: 2}
promote: {metric: accuracy, bound: 0.5}
stop: {rounds: 2}`)
	ended := runLive(t, r.Project)
	a, b := r.device("a"), r.device("b")
	task := a.task()
	assert.Equal(t, []any{"train", int64(1), int64(0), "values"}, []any{task.Kind, task.Round, task.Release, task.Updates})
	assert.Equal(t, `{"name":"007","rate":1.0}`, string(task.Config))
	assert.InDelta(t, 600, task.ExpiresIn, 120)
	assert.Equal(t, task.ID, rigOn(t, r.Project).device("a").task().ID, "another gateway gives the same task")
	assert.Equal(t, "full", b.checkIn("", `{"attributes": {"version": 12}}`).Reason)
	assert.Equal(t, "where", b.checkIn("", "").Reason)
	b.get("/v1/model?channel=stable").refused(http.StatusNotFound, "not_found", "promoted")

	release, err := schemas.ReadRelease(a.get("/v1/model?round=0").is(http.StatusOK).body)
	require.NoError(t, err)
	assert.Equal(t, schemas.Instructions{Config: string(task.Config), Updates: "values"}, release.Instructions)
	a.send(update(1, 1)).accepted()
	assert.Equal(t, int64(2), a.task().Round, "a device that has sent is not given the same task")
	a.send(update(2, 2)).accepted()

	task = b.task()
	assert.Equal(t, []any{"evaluate", int64(2)}, []any{task.Kind, task.Release})
	assert.Equal(t, "stopping", a.checkIn("", `{"attributes": {"version": 12}}`).Reason)
	b.post("/v1/evaluations", []byte(`{"round": 2, "weight": 7, "metrics": {"accuracy": 0.9}}`)).accepted()
	assert.Equal(t, devices.Task{Kind: "done", Release: 2}, a.task())
	ended()
	assert.Equal(t, "2", a.get("/v1/model?channel=stable&wait=60").is(http.StatusOK).Header.Get("Streamer-Round"))
}

func TestAnUpdateThatTheGatewayRefusesFreesItsPlace(t *testing.T) {
	r := newRig(t, filled(0, 2), "rounds: {goal: 1}\ndevices: {select: {extra: 0}}")
	runLive(t, r.Project)
	r.device("a").task()
	stated := update(1, 1)
	stated.Kind = "deltas"
	r.device("a").send(stated).refused(http.StatusBadRequest, "schema", "model.updates is values")
	task := r.device("b").task()
	assert.Equal(t, "train", task.Kind)
	r.device("b").checkIn("", fmt.Sprintf(`{"gave_up": %d, "only": "evaluate"}`, task.ID))
	assert.Equal(t, "train", r.device("c").task().Kind)
}

func TestAMalformedCheckInOrReportGetsItsCause(t *testing.T) {
	r := newRig(t, filled(0, 2), "rounds: {goal: 1}\nevaluation: {goal: 1}")
	a := r.device("a")
	a.post("/v1/checkin", []byte("{")).refused(http.StatusBadRequest, "malformed", "one JSON object")
	a.post("/v1/checkin", []byte("null")).refused(http.StatusBadRequest, "malformed", "one JSON object")
	a.post("/v1/checkin", []byte(`{"attributes": [1]}`)).refused(http.StatusBadRequest, "schema", "attributes cannot be a JSON array")
	a.post("/v1/checkin", []byte(`{"attributes": {"os": {}}}`)).refused(http.StatusBadRequest, "schema", `"os" must be text`)
	a.post("/v1/checkin", []byte(`{"only": "sleep"}`)).refused(http.StatusBadRequest, "schema", "train or evaluate")
	a.post("/v1/checkin", []byte(`{"client_id": "b"}`)).refused(http.StatusForbidden, "forbidden", "another client")
	a.post("/v1/checkin", []byte(strings.Repeat(" ", 5000))).refused(http.StatusRequestEntityTooLarge, "too_large", "4096")
	a.post("/v1/checkin?wait=soon", nil).refused(http.StatusBadRequest, "bad_request", "seconds")
	r.bearer("forged").post("/v1/checkin", nil).is(http.StatusUnauthorized)

	a.post("/v1/evaluations", []byte(`{"metrics": {"loss": 1}}`)).refused(http.StatusBadRequest, "schema", "needs round")
	a.post("/v1/evaluations", []byte(`{"round": 1, "loss": 1}`)).refused(http.StatusBadRequest, "schema", "belongs under metrics")
	a.post("/v1/evaluations", []byte(`{"round": 1, "weight": -1, "metrics": {"loss": 1}}`)).refused(http.StatusBadRequest, "bad_weight", "-1")
	a.post("/v1/evaluations", []byte(`{"client_id": "b", "round": 1, "metrics": {"loss": 1}}`)).refused(http.StatusForbidden, "forbidden", "another client")
	a.post("/v1/evaluations", zipped(t, make([]byte, 1<<20))).refused(http.StatusRequestEntityTooLarge, "too_large", "65536")
	a.post("/v1/evaluations", zipped(t, []byte(`{"round": 1, "metrics": {"loss": 1}}`))).accepted()
	rigOn(t, r.Project, "evaluation=null").device("a").post("/v1/evaluations", nil).refused(http.StatusNotFound, "not_found", "no evaluation section")
}

func TestAnyRetainedReleaseIsServedByItsRound(t *testing.T) {
	// Each release takes two records.
	const length = 300_000
	r := newRig(t, filled(0, length), "rounds: {goal: 1}")
	for round := range int64(6) {
		_, err := r.Device("a").Send(r.Context, schemas.ClientUpdate{Round: round + 1, Variables: filled(float32(round+1), length)})
		require.NoError(t, err)
	}
	r.Run()
	a := r.device("a")
	for _, round := range []int64{6, 3, 0, 5, 1, 3} {
		release, err := schemas.ReadRelease(a.get(fmt.Sprint("/v1/model?wait=60&round=", round)).is(http.StatusOK).body)
		require.NoError(t, err)
		assert.Equal(t, []any{round, float64(round)}, []any{release.Round, release.Model["w"].Float(0)})
	}
	a.get("/v1/model?round=7").refused(http.StatusNotFound, "not_found", "no release 7 yet")
	a.get("/v1/model?round=-1").is(http.StatusBadRequest)
	a.get("/v1/model?channel=beta").is(http.StatusBadRequest)
	a.get("/v1/model?channel=stable").is(http.StatusNotFound)
}

func TestWaitingDevicesCostKafkaNothingAndReturnAtDifferentTimes(t *testing.T) {
	r := newRig(t, filled(0, 2), "rounds: {goal: 2}\ndevices: {select: {extra: 0}}")
	runLive(t, r.Project)
	r.device("a").task()
	r.device("b").task()
	cluster, err := kafka.Dial(r.Context, r.Cluster)
	require.NoError(t, err)
	defer cluster.Close()
	written := func() int64 {
		bounds, err := cluster.Bounds(r.Context, r.Name+".checkins")
		require.NoError(t, err)
		return bounds[0].End
	}
	before, pauses := written(), map[float64]bool{}
	for i := range 200 {
		task := r.device(fmt.Sprint("other-", i)).checkIn("", "")
		require.Equal(t, "full", task.Reason)
		pauses[task.RetryAfter] = true
	}
	assert.Equal(t, before, written())
	assert.Greater(t, len(pauses), 100)
}

func TestTheGoClientsLoopTrainsAndEvaluatesByEveryRoute(t *testing.T) {
	for _, c := range []struct {
		updates, mode string
		onWorkers     bool
	}{{"values", "sync", false}, {"deltas", "async", false}, {"gradients", "sync", true}} {
		t.Run(c.updates, func(t *testing.T) {
			t.Parallel()
			initial := schemas.Model{"w": filled(10, 3)["w"], "frozen": filled(10, 1)["w"]}
			p := pipelinetest.New(t, initial, `rounds: {goal: 2, min_separation: 2}
devices: {select: {extra: 0}, config: {step: 2}}
evaluation: {goal: 2, every: 2}
promote: {metric: size}
stop: {rounds: 5}`)
			overrides := []string{"model.updates=" + c.updates, "rounds.mode=" + c.mode, "model.variables=[{match: frozen, trainable: false}]"}
			if c.onWorkers {
				overrides = append(overrides, "executor.distributed=true")
				runWorker(t, p, overrides...)
			}
			address, _ := serve(t, p, overrides...)
			ended := runLive(t, p, overrides...)
			device := client.Device{
				Train: func(_ context.Context, model schemas.Model, task devices.Task) (schemas.Model, client.Measures, error) {
					var config struct{ Step float64 }
					err := json.Unmarshal(task.Config, &config)
					return schemas.Model{"w": filled(float32(model["w"].Float(0)+config.Step), 3)["w"], "frozen": filled(7, 1)["w"]}, client.Measures{}, err
				},
				Evaluate: func(_ context.Context, model schemas.Model, _ devices.Task) (client.Measures, error) {
					return client.Measures{Weight: 3, Metrics: map[string]float64{"size": model["w"].Float(0)}}, nil
				},
			}
			var fleet errgroup.Group
			clients := []*client.Client{p.Device("k1"), p.Device("k2"), throughGateway(t, "http://"+address, "g1"), throughGateway(t, "http://"+address, "g2")}
			for _, member := range clients {
				fleet.Go(func() error {
					last, err := member.Work(p.Context, device)
					assert.Equal(t, int64(5), last)
					return err
				})
			}
			require.NoError(t, fleet.Wait())
			ended()
			for _, member := range clients[1:3] {
				require.Eventually(t, func() bool {
					stable, err := member.Stable(p.Context)
					return err == nil && stable.Round == 5 && stable.Model["w"].Float(0) == 20 && stable.Model["frozen"].Float(0) == 7
				}, time.Minute, 20*time.Millisecond)
			}
		})
	}
}

func TestADeviceWhoseTrainingFailsGivesItsPlaceUp(t *testing.T) {
	t.Parallel()
	p := pipelinetest.New(t, filled(0, 2), "rounds: {goal: 1}\ndevices: {select: {extra: 0}}")
	address, _ := serve(t, p)
	runLive(t, p)
	broken := errors.New("out of memory")
	device := client.Device{Train: func(context.Context, schemas.Model, devices.Task) (schemas.Model, client.Measures, error) {
		return nil, client.Measures{}, broken
	}}
	for _, member := range []*client.Client{p.Device("a"), throughGateway(t, "http://"+address, "b"), p.Device("c")} {
		_, err := member.Work(p.Context, device)
		require.ErrorIs(t, err, broken)
	}
}

func TestAGatewayFollowsAPipelineThatHasGainedAnEvaluation(t *testing.T) {
	r := newRig(t, filled(0, 2), "rounds: {goal: 1}")
	a := r.device("a")
	report := []byte(`{"round": 1, "metrics": {"accuracy": 0.9}}`)
	a.post("/v1/evaluations", report).refused(http.StatusNotFound, "not_found", "no evaluation section")
	runLive(t, r.Project, "evaluation.goal=1", "promote={metric: accuracy, bound: 0.5}", "release=[{topic: {name: "+r.Name+".model, format: json}}]")
	a.task()
	a.send(update(1, 1)).accepted()
	require.Equal(t, "evaluate", a.checkIn("?wait=120", `{"only": "evaluate"}`).Kind)
	a.post("/v1/evaluations", report).accepted()
	assert.True(t, json.Valid(a.get("/v1/model?channel=stable&wait=60").is(http.StatusOK).body), "it has the model topic's format")
}
