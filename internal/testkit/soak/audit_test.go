package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// twoRounds admits offsets 0 and 1, then rejects 2 and admits 3.
func twoRounds(t *testing.T) (rounds []entry) {
	require.NoError(t, json.Unmarshal([]byte(`[
		{"round": 1, "admitted": [{"runs": [[0, 2, 0, 1]]}]},
		{"round": 2, "admitted": [{"runs": [[3, 1, 0, 1]]}], "rejected": {"malformed": 1}, "resume": {"cursors": [{"offset": 4}]}}
	]`), &rounds))
	return rounds
}

func TestAccountNoticesEachFault(t *testing.T) {
	for want, spoil := range map[string]func(map[position]*update){
		"":                              func(map[position]*update) {},
		"update 2 of a again":           func(u map[position]*update) { u[position{0, 1}].client = "a" },
		"update 1 of a again":           func(u map[position]*update) { u[position{0, 3}].id = "1" },
		"is for round 1":                func(u map[position]*update) { u[position{0, 3}].round = 1 },
		"no sound update":               func(u map[position]*update) { u[position{0, 3}] = nil },
		"neither admitted nor rejected": func(u map[position]*update) { u[position{0, 4}] = nil },
	} {
		updates := map[position]*update{{0, 0}: {client: "a", id: "1"}, {0, 1}: {client: "b", id: "2"}, {0, 2}: nil, {0, 3}: {client: "a", id: "3"}}
		spoil(updates)
		if err := account(updates, twoRounds(t), map[position]string{{0, 2}: "malformed"}); want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}

func TestAuditCSVDemandsEachRoundOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "metrics.csv")
	for rows, sound := range map[string]bool{"1,2\n2,1\n": true, "2,1\n": false, "1,2\n1,2\n": false, "1,2\n2,1\n2,1\n": false, "1,2\n2,2\n": false} {
		require.NoError(t, os.WriteFile(path, []byte("key,stats/clients\n"+rows), 0o600))
		assert.Equal(t, sound, auditCSV(path, twoRounds(t), true) == nil, rows)
	}
}
