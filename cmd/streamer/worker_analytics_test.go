package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
)

// produceHour sends a row from each of some devices. The first is alone in its region.
func (p *project) produceHour(hour, devices int) {
	var files []string
	for device := range devices {
		row := rowtest.Row{"client_id": fmt.Sprint("d", device), "time": time.Date(2024, 5, 1, hour, 0, 0, 0, time.UTC), "region": "eu", "v": float64(device)}
		if device == 0 {
			row["region"] = "one-device-only"
		}
		files = append(files, p.write(fmt.Sprint(hour, "-", device, ".arrow"), rowtest.Encode(p.t, row)))
	}
	p.produce(files...)
}

func TestWorkerProcessesFoldWindowsThatRecordAndExplain(t *testing.T) {
	t.Parallel()
	p := newProject(t, `rounds: {mode: window, window: 1h}
executor: {distributed: true}
queries: [{name: q, select: [sum(v)], group_by: [region], min_clients: 3}]
release: [csv: {path: results.csv}]
`)
	_, _, firstLog := spawn(t, "worker", p.config)
	_, _, secondLog := spawn(t, "worker", p.config)
	firstLog.await(t, "partitions=2")
	secondLog.await(t, "partitions=2")
	p.produceHour(0, 4)
	p.produceHour(1, 5)
	p.run()
	p.produceHour(1, 2)
	p.produceHour(2, 6)
	assert.Contains(t, p.run(), "2 late")
	require.Equal(t, []string{"6.0", "10.0", "15.0"}, column(t, p.path("results.csv"), "v_sum"))

	succeed(t, "record", p.config, p.path("recording"), "--from", "2")
	succeed(t, "replay", p.config, "--file", p.path("recording"), "--out", p.path("again"))
	assert.Equal(t, []string{"10.0", "15.0"}, column(t, p.path("again/releases.csv"), "v_sum"))

	explained := succeed(t, "explain", p.config, "d0")
	assert.Equal(t, 3, strings.Count(explained, "counted in round"), explained)
	assert.Contains(t, explained, "rejected as late")
	assert.NotContains(t, fmt.Sprint(explained, firstLog, secondLog, p.tail("ledger"), p.tail("rejects")), "one-device-only")
}
