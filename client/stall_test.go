package client

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/schemas"
)

// stallingGateway first gives no answer, then ten bytes and no more, and then
// the rest, slowly.
type stallingGateway struct {
	release []byte
	ranges  []string
}

func (g *stallingGateway) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	if g.ranges = append(g.ranges, request.Header.Get("Range")); len(g.ranges) == 1 {
		<-ctx.Done()
		return nil, context.Cause(ctx)
	}
	body, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(context.Cause(ctx)) })
	response := &http.Response{StatusCode: http.StatusOK, Body: body, Header: http.Header{"Etag": {`"3"`}, gatewayapi.RoundHeader: {"3"}}}
	if len(g.ranges) == 2 {
		go func() { _, _ = writer.Write(g.release[:10]) }()
		return response, nil
	}
	response.StatusCode = http.StatusPartialContent
	go func() {
		for piece := range slices.Chunk(g.release[10:], 20) {
			time.Sleep(stallTimeout / 2)
			_, _ = writer.Write(piece)
		}
		_ = writer.Close()
	}()
	return response, nil
}

func TestSilentGatewayIsAskedAgainButASlowOneIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var release bytes.Buffer
		require.NoError(t, schemas.WriteRelease(&release, 3, map[string]any{"model": map[string]any{"w": schemas.Scalar(1.0)}}))
		gateway := &stallingGateway{release: release.Bytes()}
		device := newClient("", &gatewayTransport{base: "http://gateway", round: -1, http: &http.Client{Transport: gateway}}, nil)
		got, err := device.Next(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, 3, got.Round)
		require.Equal(t, []string{"", "", "bytes=10-"}, gateway.ranges)
	})
}
