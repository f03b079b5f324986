package kafka

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"

	kafkago "github.com/segmentio/kafka-go"
)

// dispensable is a topic setting without which no record is lost.
type dispensable struct {
	name string
	// second is the value to try before going without: the limit of Confluent Cloud.
	second string
	effect string
}

var dispensables = []dispensable{
	{"segment.ms", "", "expired records stay longer"},
	{"segment.bytes", "52428800", "expired records stay longer, and disk is freed later"},
	{"max.message.bytes", "8388608", "the largest records may be refused"},
}

// withAcceptedSettings applies a topic's settings, and gives up dispensable ones
// for as long as the cluster refuses. It gives the topic as it was last tried.
func withAcceptedSettings(ctx context.Context, wanted Topic, apply func(Topic) error) (Topic, error) {
	topic := wanted
	topic.Config = maps.Clone(wanted.Config)
	for {
		err := apply(topic)
		if err == nil {
			warnOfChanges(ctx, wanted, topic.Config)
			return topic, nil
		}
		setting, found := toGiveUp(topic.Config, err)
		switch {
		case !found:
			return topic, err
		case setting.second != "" && topic.Config[setting.name] != setting.second:
			topic.Config[setting.name] = setting.second
		default:
			delete(topic.Config, setting.name)
		}
	}
}

// toGiveUp picks the setting that a refusal names first, since some go on to list the
// allowed ones. If it names none, any dispensable one may be the cause.
func toGiveUp(settings Settings, err error) (_ dispensable, found bool) {
	refused, is := errors.AsType[*refusal](err)
	if !is || !slices.Contains([]kafkago.Error{kafkago.PolicyViolation, kafkago.InvalidConfiguration, kafkago.InvalidRequest}, refused.code) {
		return dispensable{}, false
	}
	named, namedAt := "", len(refused.detail)
	for name := range settings {
		if at := strings.Index(refused.detail, name); at >= 0 && at < namedAt {
			named, namedAt = name, at
		}
	}
	for _, setting := range dispensables {
		if settings[setting.name] != "" && (named == "" || named == setting.name) {
			return setting, true
		}
	}
	return dispensable{}, false
}

func warnOfChanges(ctx context.Context, wanted Topic, accepted Settings) {
	for _, setting := range dispensables {
		if wanted.Config[setting.name] != accepted[setting.name] {
			cmp.Or(wanted.Logger, slog.Default()).WarnContext(ctx, "the cluster refuses a topic setting, so "+setting.effect, "topic", wanted.Name,
				"setting", setting.name, "wanted", wanted.Config[setting.name], "used", cmp.Or(accepted[setting.name], "the cluster's own"))
		}
	}
}
