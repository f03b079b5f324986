package helper

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/schemas"
)

const testToken = "0123456789abcdef"

func TestOnlyTheTokensHolderIsServedOrCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLeader(t, func(l *leader) { l.options.Token, l.options.RequestsPerSecond = testToken+"\n", 2 })
		ask := func(authorization string, answered int64) masking.Reason {
			request := l.request(1, nil)
			request.Answered = answered
			post := l.newPost(masking.SealsRoute, request)
			post.Header.Set("Authorization", authorization)
			return l.reason(l.serve(post))
		}
		for _, wrong := range []string{"", testToken, "Bearer ", "Basic " + testToken, "Bearer " + testToken + "0"} {
			assert.Equal(t, masking.Unauthorized, ask(wrong, 9), wrong)
		}
		l.refused(masking.Unauthorized, 1, l.reports(1, "abc"))
		assert.Equal(t, http.StatusUnauthorized, l.get("/metrics").Code)
		assert.Equal(t, http.StatusOK, l.get("/healthz").Code)

		assert.Empty(t, ask("Bearer "+testToken, 0))
		assert.Empty(t, ask("bearer "+testToken, 0))
		assert.Equal(t, masking.Busy, ask("Bearer "+testToken, 0))
		time.Sleep(time.Second)
		assert.Empty(t, ask("Bearer "+testToken, 0))
	})
}

func TestAWebPageIsRefused(t *testing.T) {
	l := newLeader(t)
	post := l.newPost(masking.BatchRoute, l.request(1, l.reports(1, "abc")))
	post.Header.Set("Origin", "null")
	assert.Equal(t, masking.Unauthorized, l.reason(l.serve(post)))
}

func TestRequestsInProgressAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLeader(t, func(l *leader) { l.options.Concurrency = 1 })
		body, sender := io.Pipe()
		go l.serve(httptest.NewRequest(http.MethodPost, masking.BatchRoute, body))
		synctest.Wait()
		reports := l.reports(1, "abc")
		l.refused(masking.Busy, 1, reports)
		sender.Close()
		synctest.Wait()
		l.answered(1, reports)
	})
}

func TestBadBodiesAreRefused(t *testing.T) {
	l := newLeader(t)
	huge := strings.Repeat(" ", 1<<20)
	for _, c := range []struct {
		body   io.Reader
		reason masking.Reason
	}{
		{strings.NewReader(""), masking.Malformed},
		{strings.NewReader(`{"task": "!"}`), masking.Malformed},
		{strings.NewReader(`{}`), masking.OtherTask},
		{strings.NewReader(huge), masking.BatchSize},
		{io.MultiReader(strings.NewReader(huge)), masking.BatchSize},
		{strings.NewReader(`{"reports": [` + strings.Repeat("{},", 1000) + `{}]}`), masking.BatchSize},
		// The leader would give up a round that was called malformed.
		{iotest.ErrReader(io.ErrUnexpectedEOF), masking.Failed},
	} {
		assert.Equal(t, c.reason, l.reason(l.serve(httptest.NewRequest(http.MethodPost, masking.BatchRoute, c.body))))
	}
	tooMany := l.request(1, make([]masking.Report, masking.MaxSeals+1))
	assert.Equal(t, masking.BatchSize, l.reason(l.post(masking.SealsRoute, tooMany)))
	assert.Len(t, l.seals(tooMany.Reports[1:]).Problems, masking.MaxSeals)
}

func TestTheLargestReportFitsItsShareOfARequest(t *testing.T) {
	l := newLeader(t, enrolled)
	report := l.report(strings.Repeat("c", schemas.MaxIDLength), math.MaxInt64, masking.Digest{})
	assert.Less(t, len(marshal(t, report)), maxReportBytes)
}

func TestLogsAndMetricsCountButHoldNoSecret(t *testing.T) {
	var log bytes.Buffer
	l := newLeader(t, private(masking.Privacy{NoiseMultiplier: 1, Epsilon: 50, Delta: 1e-6}), func(l *leader) {
		l.options.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	})
	reports := append(l.reports(7, "ab"), l.report("a device's name", 7, masking.Digest{}))
	l.seals(append([]masking.Report{{}}, reports...))
	l.answered(7, reports)
	l.answered(7, reports)
	l.refused(masking.ReportReused, 8, reports)

	metrics := l.get("/metrics").Body.String()
	for _, line := range []string{"round 7", "stopped 0", "batches_total 1", "repeats_total 1", "reports_total 3", "bad_seals_total 1", `refusals_total{reason="report_reused"} 1`} {
		assert.Contains(t, metrics, "streamer_helper_"+line+"\n")
	}
	assert.Contains(t, log.String(), "reason=report_reused")

	key, noise, err := l.service.history.folder.secrets()
	require.NoError(t, err)
	seed, err := l.service.task.Open(reports[0], l.service.key)
	require.NoError(t, err)
	assert.False(t, bytes.Contains(l.files()[storeName], seed[:]))
	for _, secret := range [][]byte{key.Bytes(), noise, seed[:], reports[2].Client} {
		for _, form := range []string{string(secret), hex.EncodeToString(secret), masking.Bytes(secret).String(), fmt.Sprintf("%d", secret)} {
			assert.NotContains(t, log.String()+metrics, form)
		}
	}
}
