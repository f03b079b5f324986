package plan

import (
	"encoding/json"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/schemas"
)

func TestAStoredPlanOfVersion1GivesItsAnswers(t *testing.T) {
	data, err := os.ReadFile("testdata/plan-1.json")
	require.NoError(t, err)
	p, err := Read(data)
	require.NoError(t, err)
	now, attributes := time.Date(2026, 3, 1, 9, 0, 0, 0, time.UTC), map[string]any{"version": 12.0}
	assert.Equal(t, Answer{
		Kind: Train, ID: 41, Round: 8, Release: 7, Config: json.RawMessage(`{"rate":0.1}`), Updates: "deltas", AsValues: []string{"mean"},
		Expires: now.Add(10 * time.Minute), ExpiresIn: 600,
	}, p.Answer(&CheckIn{Client: "a"}, now))
	assert.Equal(t, Resting, p.Answer(&CheckIn{Client: "a", Finished: 41}, now).Reason)
	for client, reason := range map[string]string{"b": Resting, "c": Blocked, "d": Unanswered} {
		assert.Equal(t, reason, p.Answer(&CheckIn{Client: client, Attributes: attributes}, now).Reason, client)
	}
	assert.Equal(t, Full, p.Answer(&CheckIn{Client: "d", Attributes: attributes, Only: Train}, now).Reason)
	assert.Equal(t, Where, p.Answer(&CheckIn{Client: "d"}, now).Reason)

	_, err = Read([]byte(`{"version": 2}`))
	assert.ErrorContains(t, err, "upgrade Streamer")
}

// Every client that reads plans is held to these cases.
func TestAnswers(t *testing.T) {
	data, err := os.ReadFile("testdata/answers.json")
	require.NoError(t, err)
	var cases []struct {
		Name    string
		Plan    json.RawMessage
		CheckIn CheckIn `json:"check_in"`
		Now     time.Time
		Answer  Answer
	}
	require.NoError(t, json.Unmarshal(data, &cases))
	require.NotEmpty(t, cases)
	for _, c := range cases {
		p, err := Read(c.Plan)
		require.NoError(t, err, c.Name)
		got := p.Answer(&c.CheckIn, c.Now)
		assert.Equal(t, c.Answer, Answer{Kind: got.Kind, ID: got.ID, Round: got.Round, Release: got.Release, Reason: got.Reason}, c.Name)
	}
}

func TestWhoIsHeldOutNeverChanges(t *testing.T) {
	assert.Equal(t, []bool{false, false, true, false, false}, []bool{IsHeldOut("a", 0.5), IsHeldOut("b", 0.5), IsHeldOut("c", 0.5), IsHeldOut("phone-7", 0.5), IsHeldOut("phone-8", 0.5)})
}

func FuzzCheckInsAndPlans(f *testing.F) {
	stored, err := os.ReadFile("testdata/plan-1.json")
	require.NoError(f, err)
	f.Add([]byte(`{"attributes": {"version": 12, "os": "<ios>"}, "only": "train", "gave_up": 41}`), stored)
	f.Fuzz(func(t *testing.T, checkIn, plan []byte) {
		in, err := ReadCheckIn("a", checkIn)
		if err != nil {
			_, rejected := errors.AsType[*schemas.Rejection](err)
			require.True(t, rejected)
			return
		}
		if len(checkIn) <= MaxCheckIn {
			in.Relay = Request
			relayed, err := json.Marshal(in)
			require.NoError(t, err)
			_, err = ReadCheckIn("a", relayed)
			require.NoError(t, err, "what a gateway takes, the owner takes")
		}
		if p, err := Read(plan); err == nil {
			require.NotEmpty(t, p.Answer(in, time.Now()).Kind)
		}
	})
}
