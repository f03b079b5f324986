package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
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

func (r *rig) dial() (net.Conn, *bufio.Reader) {
	conn, err := net.Dial("tcp", r.address)
	require.NoError(r.t, err)
	require.NoError(r.t, conn.SetDeadline(time.Now().Add(pipelinetest.Timeout)))
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn, bufio.NewReader(conn)
}

// beginUpload returns once the gateway is reading a body, and gives what finishes it.
func (r *rig) beginUpload(client string, size int) (net.Conn, func(body []byte) int) {
	conn, answers := r.dial()
	exchange := func(data []byte) int {
		_, err := conn.Write(data)
		require.NoError(r.t, err)
		response, err := http.ReadResponse(answers, nil)
		require.NoError(r.t, err)
		return response.StatusCode
	}
	require.Equal(r.t, http.StatusContinue, exchange(fmt.Appendf(nil,
		"POST /v1/updates HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n",
		r.token(r.Name, client, time.Hour), size)))
	return conn, exchange
}

func requireClosedUnanswered(t *testing.T, conn net.Conn) {
	t.Helper()
	data, err := io.ReadAll(conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	require.Empty(t, string(data))
}

func TestEachClientHasItsOwnRate(t *testing.T) {
	r := newRig(t, nil, "rounds: {goal: 1}", "gateway.rate=0.001")
	r.device("a").admitted().is(http.StatusNoContent)
	refused := r.device("a").post("/v1/updates", make([]byte, 2e6)).refused(http.StatusTooManyRequests, "rate_limited", "0.001")
	assert.Regexp(t, `^\d{3,4}$`, refused.Header.Get("Retry-After"))
	r.device("b").admitted().is(http.StatusNoContent)
}

func TestOneClientCannotHoldManyUploads(t *testing.T) {
	r := newRig(t, nil, "rounds: {goal: 1}")
	for range 8 {
		conn, _ := r.beginUpload("a", 1000)
		defer conn.Close()
	}
	r.device("a").send(update(1, 1)).refused(http.StatusTooManyRequests, "rate_limited", "in progress")
	r.device("b").send(update(1, 1)).accepted()
}

func TestStalledUploadsFillOnlyTheirClientsShareOfTheSpool(t *testing.T) {
	const size = 2 << 20
	r := newRig(t, nil, "rounds: {goal: 1}", "gateway.max_body=2MiB", "gateway.max_spool=8MiB", "gateway.timeout=1h")
	refusals := make(chan int, 4)
	for range 4 {
		conn, _ := r.beginUpload("a", size)
		defer conn.Close()
		_, err := conn.Write(make([]byte, size-1))
		require.NoError(t, err)
		go func() {
			if response, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
				refusals <- response.StatusCode
			}
		}()
	}
	for range 3 {
		select {
		case status := <-refusals:
			require.Equal(t, http.StatusTooManyRequests, status)
		case <-time.After(pipelinetest.Timeout):
			require.Fail(t, "the client holds more than its share")
		}
	}
	r.device("b").send(schemas.ClientUpdate{Round: 1, Variables: filled(1, size/5)}).accepted()
}

func TestOneClientCannotHoldAllConnections(t *testing.T) {
	r := newRig(t, nil, "rounds: {goal: 1}", "gateway.max_connections=8", "gateway.timeout=1h")
	body := encode(t, update(1, 1))
	_, finish := r.beginUpload("a", len(body))
	second, _ := r.beginUpload("a", len(body))
	defer second.Close()
	r.device("a").get("/v1/model?after=0&wait=100").refused(http.StatusTooManyRequests, "rate_limited", "2 requests in progress")
	var silent []net.Conn
	for range 20 {
		conn, _ := r.dial()
		defer conn.Close()
		silent = append(silent, conn)
	}
	requireClosedUnanswered(t, silent[0])
	_, finishOther := r.beginUpload("b", len(body))
	assert.Equal(t, http.StatusAccepted, finishOther(body))
	assert.Equal(t, http.StatusAccepted, finish(body))
}

func TestSlowConnectionsAreClosedButWaitingOnesAreNot(t *testing.T) {
	r := newRig(t, nil, "rounds: {goal: 1}", "gateway.timeout=1s")
	silent, _ := r.dial()
	dripping, _ := r.beginUpload("a", 1e6)
	go func() {
		for err := error(nil); err == nil; time.Sleep(20 * time.Millisecond) {
			_, err = dripping.Write([]byte{0})
		}
	}()
	r.device("b").get("/v1/model?after=0&wait=1.5").is(http.StatusNoContent)
	requireClosedUnanswered(t, silent)
	requireClosedUnanswered(t, dripping)
}

func TestDownloadThatIsNotReadIsCutOff(t *testing.T) {
	const size = 20 << 20
	r := newRig(t, filled(0, size/4), "rounds: {goal: 1}", "gateway.timeout=1s")
	r.Run()
	r.device("a").with("Range", "bytes=0-0").get("/v1/model?wait=100").is(http.StatusPartialContent)
	conn, answers := r.dial()
	_, err := fmt.Fprintf(conn, "GET /v1/model HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer %s\r\n\r\n", r.token(r.Name, "a", time.Hour))
	require.NoError(t, err)
	response, err := http.ReadResponse(answers, nil)
	require.NoError(t, err)
	// Stopping waits for the download, which only its timeout can end.
	r.stop()
	assert.NotContains(t, r.Log(), "cutting off")
	_, err = io.Copy(io.Discard, response.Body)
	require.Error(t, err)
}

func TestConnectionsPastTheLimitAreClosed(t *testing.T) {
	r := newRig(t, nil, "rounds: {goal: 1}", "gateway.max_connections=1", "gateway.timeout=1h")
	body := encode(t, update(1, 1))
	_, finish := r.beginUpload("a", len(body))
	excess, _ := r.dial()
	requireClosedUnanswered(t, excess)
	assert.Equal(t, http.StatusAccepted, finish(body))
}

func TestStoppingFinishesUploadsAndEndsPolls(t *testing.T) {
	r := newRig(t, nil, "rounds: {goal: 1}")
	body := encode(t, update(1, 1))
	_, finish := r.beginUpload("a", len(body))
	waiting, answers := r.dial()
	request := fmt.Sprintf("GET /v1/model?after=0&wait=%%d HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer %s\r\n\r\n", r.token(r.Name, "b", time.Hour))
	_, err := fmt.Fprintf(waiting, request+request, 0, 300)
	require.NoError(t, err)
	_, err = http.ReadResponse(answers, nil)
	require.NoError(t, err)

	go r.stop()
	// The connection just closes if the poll had not begun yet.
	if response, err := http.ReadResponse(answers, nil); err == nil {
		assert.Equal(t, http.StatusServiceUnavailable, response.StatusCode)
	} else {
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	}
	assert.Equal(t, http.StatusAccepted, finish(body))
	r.stop()
	assert.EqualValues(t, 1, r.Run().Admitted)
}

func TestKafkaBeingDownGives503UntilItReturns(t *testing.T) {
	t.Parallel()
	options := broker.Options{Listen: "127.0.0.1:0", Dir: t.TempDir()}
	own, err := broker.Start(options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, own.Close()) })
	options.Listen = own.Addr()
	project := pipelinetest.NewOn(t, cluster.Config{Brokers: []string{own.Addr()}}, filled(0, 2), "rounds: {goal: 1}")
	project.Run()
	a := rigOn(t, project).device("a")

	require.NoError(t, own.Close())
	refused := a.send(update(1, 100)).refused(http.StatusServiceUnavailable, "unavailable", "")
	assert.NotContains(t, refused.field("detail"), options.Listen)
	for a.get("/healthz").StatusCode != http.StatusServiceUnavailable {
		require.NoError(t, project.Context.Err())
		time.Sleep(20 * time.Millisecond)
	}
	a.get("/v1/model?after=0").is(http.StatusServiceUnavailable)
	a.get("/v1/model").is(http.StatusOK)

	own, err = broker.Start(options)
	require.NoError(t, err)
	a.send(update(1, 5)).accepted()
	project.Run()
	assert.Equal(t, "1", a.get("/v1/model?after=0&wait=100").is(http.StatusOK).Header.Get("Streamer-Round"))
	assert.Equal(t, filled(5, 2), project.Newest().Model)
}
