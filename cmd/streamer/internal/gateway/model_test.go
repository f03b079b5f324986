package gateway_test

import (
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/internal/testkit/pipelinetest"
	"github.com/fedstreamer/streamer/schemas"
)

func TestModelHasETagAndRangesOnEveryInstance(t *testing.T) {
	r := newRig(t, filled(6, 400_000), "rounds: {goal: 1}")
	a := r.device("a")
	a.get("/v1/model").refused(http.StatusNotFound, "not_found", "nothing has been released")
	a.get("/v1/model?after=-1&wait=0.01").is(http.StatusNoContent)
	r.Run()

	whole := a.get("/v1/model?wait=100").is(http.StatusOK)
	release, err := schemas.ReadRelease(whole.body)
	require.NoError(t, err)
	assert.Equal(t, 6.0, release.Model["w"].Float(399_999))
	assert.Equal(t, "0", whole.Header.Get("Streamer-Round"))

	a, etag := rigOn(t, r.Project).device("a"), whole.Header.Get("ETag")
	a.with("If-None-Match", etag).get("/v1/model").is(http.StatusNotModified)
	a.with("If-None-Match", etag).get("/v1/model?wait=0.01").is(http.StatusNotModified)
	a.get("/v1/model?after=0").is(http.StatusNoContent)
	resuming := a.with("Range", "bytes=1599000-")
	assert.Equal(t, whole.body[1599000:], resuming.with("If-Range", etag).get("/v1/model").is(http.StatusPartialContent).body)
	assert.Len(t, resuming.with("If-Range", `"another"`).get("/v1/model").is(http.StatusOK).body, len(whole.body))
	a.with("Range", "bytes=0-1,5-6").get("/v1/model").is(http.StatusOK)
	a.with("Range", "bytes=9000000-").get("/v1/model").is(http.StatusRequestedRangeNotSatisfiable)
	for _, query := range []string{"after=x", "after=-2", "wait=-1", "wait=NaN", "wait=5s"} {
		a.get("/v1/model?"+query).refused(http.StatusBadRequest, "bad_request", "must be")
	}
}

// poll starts a long poll, and gives its answer later.
func poll(d device, query string) func() answer {
	answers := make(chan answer, 1)
	go func() {
		defer close(answers)
		answers <- d.get("/v1/model?wait=100&" + query)
	}()
	return func() answer { return <-answers }
}

func TestLongPollsEndWithTheNextRound(t *testing.T) {
	r := newRig(t, filled(0, 2), "rounds: {goal: 1}")
	r.Run()
	a := r.device("a")
	etag := a.get("/v1/model?wait=100").Header.Get("ETag")
	byRound, byETag, revoked := poll(a, "after=0"), poll(a.with("If-None-Match", etag), ""), poll(r.device("b"), "after=0")
	a.send(update(1, 3)).accepted()
	r.Write(r.Name+".revoked", "b")
	r.Run()
	assert.Equal(t, "1", byRound().is(http.StatusOK).Header.Get("Streamer-Round"))
	assert.Equal(t, "1", byETag().is(http.StatusOK).Header.Get("Streamer-Round"))
	revoked().is(http.StatusUnauthorized)
}

func TestPipelineThatStartsAfreshLeavesNothingOfTheOld(t *testing.T) {
	t.Parallel()
	options := broker.Options{Listen: "127.0.0.1:0", Dir: t.TempDir()}
	own, err := broker.Start(options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, own.Close()) })
	project := pipelinetest.NewOn(t, cluster.Config{Brokers: []string{own.Addr()}}, filled(0, 2), "rounds: {goal: 1}")
	r := rigOn(t, project)
	a := r.device("a")
	old := a.send(update(1, 5)).accepted()
	project.Run()
	assert.Equal(t, "counted 1", a.fate(old))
	a.get("/v1/model?after=0&wait=100").is(http.StatusOK)

	require.NoError(t, own.Close())
	require.NoError(t, os.RemoveAll(project.Path(".streamer")))
	own, err = broker.Start(broker.Options{Listen: own.Addr(), Dir: t.TempDir()})
	require.NoError(t, err)
	project.Run()
	for a.get("/v1/model").Header.Get("Streamer-Round") != "0" {
		require.NoError(t, project.Context.Err())
		time.Sleep(100 * time.Millisecond)
	}
	a.get(old.Header.Get("Location")).is(http.StatusNotFound)
	again := a.send(update(1, 7)).accepted()
	require.Equal(t, old.field("receipt"), again.field("receipt"))
	assert.Equal(t, "waiting", a.fate(again))
}
