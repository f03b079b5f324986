package pipeline_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/testkit/rowtest"
	"github.com/fedstreamer/streamer/pipeline"
)

func TestLocalDaysAndWeeksFollowDaylightSaving(t *testing.T) {
	const day = 24 * time.Hour
	for name, c := range map[string]struct {
		window, slide time.Duration
		want          []string
	}{
		"days":    {day, 0, []string{"26T23 27T23 24", "27T23 28T22 23", "28T22 29T22 24", "29T22 30T22 1"}},
		"weeks":   {7 * day, 0, []string{"21T23 28T22 47", "28T22 04T22 25"}},
		"sliding": {2 * day, day, []string{"25T23 27T23 24", "26T23 28T22 47", "27T23 29T22 47", "28T22 30T22 25", "29T22 31T22 1"}},
	} {
		t.Run(name, func(t *testing.T) {
			config := hourly(t, 0)
			config.Rule = queryOf(t, c.window, "count")
			config.Rounds = pipeline.Rounds{Mode: "window", Window: c.window, Slide: c.slide, Zone: "Europe/Berlin", Idle: time.Hour}
			d := drive(t, config)
			// Clocks went forward on Sunday the 28th.
			saturday := time.Date(1999, 3, 26, 23, 0, 0, 0, time.UTC)
			for hour := range 72 {
				report(t, d, 0, rowtest.Row{"client_id": fmt.Sprint(hour % 2), "time": saturday.Add(time.Duration(hour) * time.Hour)})
				if hour%10 == 0 {
					require.NoError(t, d.Advance(10*time.Second))
					require.NoError(t, d.Restart())
				}
			}
			d.Close()
			_, releases := runToEnd(t, config)
			var got []string
			for _, release := range releases {
				cells := rowtest.Cells(t, release.Value, "window_start", "window_end", "count")[0]
				got = append(got, fmt.Sprint(cells[0].(time.Time).Format("02T15 "), cells[1].(time.Time).Format("02T15 "), cells[2]))
			}
			assert.Equal(t, c.want, got)
			assertWindowsReplay(t, config, releases)

			load(t, config, 0, rowtest.Row{"client_id": "a", "time": saturday.Add(47 * time.Hour)})
			summary, _ := runToEnd(t, config)
			assert.EqualValues(t, 1, summary.Rejected["late"])

			config.Rounds.Zone = "Europe/London"
			_, err := pipeline.NewDriver(config)
			assert.ErrorContains(t, err, "in the zone Europe/Berlin have been released")
		})
	}
}
