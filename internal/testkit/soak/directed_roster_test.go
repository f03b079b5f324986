package main

import (
	"cmp"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// In this ledger a and b train, and HELD evaluates. Release 1 passes, and release 2 is rolled back.
const directedLedger = `[
	{"kind": "tasks", "given": [{"id": 1, "client_id": "a", "task": "train"}]},
	{"kind": "round", "round": 1, "admitted": [{"runs": [[0, 1, 0, 1]]}]},
	{"kind": "tasks", "round": 1, "given": [{"id": 2, "client_id": "b", "task": "train", "release": 1}, {"id": 3, "client_id": "HELD", "task": "evaluate", "release": 1}]},
	{"kind": "evaluation", "evaluated": {"release": 1, "verdict": "passed", "metrics": {"accuracy": 0.75}, "admitted": [{"runs": [[0, 1, 0, 1]]}]}},
	{"kind": "claim"},
	{"kind": "round", "round": 2, "admitted": [{"runs": [[1, 1, 0, 1]]}]},
	{"kind": "tasks", "round": 2, "given": [{"id": 4, "client_id": "HELD", "task": "evaluate", "release": 2}]},
	{"kind": "evaluation", "evaluated": {"release": 2, "verdict": "failed", "metrics": {"accuracy": 0.25}, "admitted": [{"runs": [[1, 1, 0, 1]]}]}},
	{"kind": "round", "round": 3, "restored": {"round": 1}}
]`

func TestTheRosterNoticesEachFault(t *testing.T) {
	held := "held"
	for !isHeldOut(held) {
		held += "-"
	}
	for want, spoil := range map[string][2]string{
		"":                          {"", ""},
		"resting":                   {`"client_id": "b"`, `"client_id": "a"`},
		"holdout":                   {`"client_id": "b"`, `"client_id": "HELD"`},
		"b, who has no task":        {`"kind": "claim"`, `"kind": "block", "client_id": "b"`},
		"give 0.75":                 {`0.75`, `0.8`},
		`give 0.25 and "failed"`:    {`"failed"`, `"passed"`},
		"between a failure and its": {`, "restored": {"round": 1}`, ``},
		"that no failure calls for": {`"restored": {"round": 1}`, `"restored": {"round": 2}`},
	} {
		var entries []entry
		require.NoError(t, json.Unmarshal([]byte(strings.ReplaceAll(strings.Replace(directedLedger, spoil[0], spoil[1], 1), "HELD", held)), &entries))
		r := newRoster(1, map[position]*update{{0, 0}: {client: "a", round: 1}, {0, 1}: {client: "b", round: 2}},
			map[position]report{{0, 0}: {held, 1, 1, 0.75}, {0, 1}: {held, 2, 1, 0.25}})
		var err error
		for _, e := range entries {
			err = cmp.Or(err, r.apply(e))
		}
		if want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}
