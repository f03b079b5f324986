package gateway

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/plan"
)

func published(t *testing.T, p plan.Plan) *plan.Plan {
	p.Version, p.Configs = plan.Version, []json.RawMessage{[]byte("{}")}
	data, err := json.Marshal(p)
	require.NoError(t, err)
	read, err := plan.Read(data)
	require.NoError(t, err)
	return read
}

func TestTheOwnerIsToldOfATaskThatWasGivenUpUntilItsPlanShowsIt(t *testing.T) {
	d, now := newDispatcher(), time.Unix(1e9, 0)
	d.setPlan(published(t, plan.Plan{Tasks: []plan.Task{{ID: 7, Client: "a", Kind: plan.Train}}}), now)
	d.close(d.open(&plan.CheckIn{Client: "a", GaveUp: 7}, now), now)
	relayedAfter := func(wait time.Duration) []*plan.CheckIn {
		now = now.Add(wait)
		batch, _ := d.toRelay(now)
		return batch
	}
	note := []*plan.CheckIn{{Client: "a", GaveUp: 7, Relay: plan.Note}}

	assert.Equal(t, note, relayedAfter(0))
	assert.Empty(t, relayedAfter(longestPatience/2))
	assert.Equal(t, note, relayedAfter(longestPatience/2), "the owner may have crashed before it read the first")
	d.setPlan(published(t, plan.Plan{Room: 1}), now)
	assert.Empty(t, relayedAfter(longestPatience))
}

func TestARestingDeviceIsNotPassedOnUntilItsRestEnds(t *testing.T) {
	d, now := newDispatcher(), time.Unix(1e9, 0)
	reasonAt := func(release int64, declined ...plan.Decline) string {
		d.setPlan(published(t, plan.Plan{Release: release, Room: 1, Declined: declined}), now)
		return d.close(d.open(&plan.CheckIn{Client: "a"}, now), now).Reason
	}
	resting := plan.Decline{Client: "a", Reason: plan.Resting, Until: 5}

	require.Equal(t, plan.Unanswered, reasonAt(1))
	assert.Equal(t, plan.Resting, reasonAt(1, resting))
	assert.Equal(t, plan.Resting, reasonAt(3), "a plan repeats only the newest declines")
	assert.Equal(t, plan.Unanswered, reasonAt(4), "round 5 is open")

	resting.Until = 100
	assert.Equal(t, plan.Resting, reasonAt(4, resting))
	now = now.Add(restingFor)
	assert.Equal(t, plan.Unanswered, reasonAt(4), "a restart may have shortened the rest")
}
