package rowtopic

import (
	"strconv"
	"time"

	"github.com/fedstreamer/streamer/internal/kafka"
)

// stockRetention is what a topic that hides its settings is taken to have.
const stockRetention = 7 * 24 * time.Hour

// timestampFor gives a window's end, or now if the broker would refuse that. It also gives now
// if the record would have lost over half of its retention, or a history would be deleted at once.
func timestampFor(windowEnd int64, settings kafka.Settings, now time.Time) int64 {
	age := now.UnixMilli() - windowEnd
	retention, expires := settings.Limit("retention.ms")
	if settings == nil {
		retention, expires = stockRetention.Milliseconds(), true
	}
	exceeds := func(distance int64, setting string) bool {
		limit, err := strconv.ParseInt(settings[setting], 10, 64)
		return err == nil && distance > limit
	}
	switch {
	case windowEnd <= 0, expires && age > retention/2:
	case exceeds(age, "message.timestamp.before.max.ms"), exceeds(-age, "message.timestamp.after.max.ms"):
	case exceeds(max(age, -age), "message.timestamp.difference.max.ms"):
	default:
		return windowEnd
	}
	return now.UnixMilli()
}
