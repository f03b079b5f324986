package kafka_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/fedstreamer/streamer/internal/kafka"
)

func TestRefusedSettings(t *testing.T) {
	for name, c := range map[string]struct {
		// refused is a setting, or a setting with its value.
		refused, message string
		warning, failure string
	}{
		"too small":      {refused: "segment.bytes=16777216", message: "'segment.bytes' is too low", warning: "setting=segment.bytes wanted=16777216 used=52428800"},
		"not allowed":    {refused: "segment.ms", message: "can't alter segment.ms. Only retention.ms, segment.bytes", warning: `setting=segment.ms wanted=1000 used="the cluster's own"`},
		"with no reason": {refused: "segment.bytes", warning: `setting=segment.bytes wanted=16777216 used="the cluster's own"`},
		"retention":      {refused: "retention.ms", message: "retention.ms is too long", failure: "retention.ms is too long"},
		"timestamps":     {refused: "message.timestamp.type", failure: "--config message.timestamp.type=LogAppendTime --config retention.ms=-1"},
	} {
		t.Run(name, func(t *testing.T) {
			fake, config := newFake(t)
			fake.ControlKey(kmsg.CreateTopics.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
				fake.KeepControl()
				topic := request.(*kmsg.CreateTopicsRequest).Topics[0]
				for _, setting := range topic.Configs {
					if strings.HasPrefix(setting.Name+"="+*setting.Value, c.refused) {
						answer := request.ResponseKind().(*kmsg.CreateTopicsResponse)
						answer.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: topic.Topic, ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: &c.message}}
						return answer, nil, true
					}
				}
				return nil, nil, false
			})
			var warnings strings.Builder
			client := dial(t, config)
			err := client.EnsureTopic(t.Context(), kafka.Topic{
				Name: "t", Logger: slog.New(slog.NewTextHandler(&warnings, nil)),
				Config: kafka.Settings{"retention.ms": "-1", "segment.bytes": "16777216", "segment.ms": "1000"},
			})
			settings, lookUpErr := client.TopicConfig(t.Context(), "t")
			if c.failure != "" {
				require.ErrorContains(t, err, c.failure)
				require.ErrorIs(t, lookUpErr, kafka.ErrNoTopic)
				return
			}
			require.NoError(t, errors.Join(err, lookUpErr))
			require.Contains(t, warnings.String(), c.warning)
			require.Equal(t, "-1", settings["retention.ms"])
			require.Equal(t, "LogAppendTime", settings["message.timestamp.type"])
		})
	}
}
