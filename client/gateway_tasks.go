package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/format/plan"
)

func (t *gatewayTransport) checkIn(ctx context.Context, in *plan.CheckIn, wait time.Duration) (plan.Answer, error) {
	body, err := json.Marshal(in)
	if err != nil {
		return plan.Answer{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, wait+stallTimeout, errStalled)
	defer cancel()
	return exchange[plan.Answer](ctx, t, http.MethodPost, fmt.Sprintf("%s?wait=%.3f", gatewayapi.CheckInPath, wait.Seconds()), gatewayapi.JSONType, body)
}

func (t *gatewayTransport) fetch(ctx context.Context, round int64) ([]byte, error) {
	t.fetchTurn.Lock()
	defer t.fetchTurn.Unlock()
	query := fmt.Sprint("round=", round)
	if round < 0 {
		query = "channel=stable"
	}
	data, _, err := t.get(ctx, &t.fetching, query)
	if refusal, is := errors.AsType[*Error](err); is && refusal.Reason == "not_found" {
		return nil, nil
	}
	return data, err
}

func (t *gatewayTransport) report(ctx context.Context, _ string, value []byte) error {
	_, err := exchange[gatewayapi.Receipt](ctx, t, http.MethodPost, gatewayapi.EvaluationsPath, gatewayapi.ArrowType, value)
	return err
}
