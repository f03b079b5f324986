package pipeline

import (
	"encoding/json"

	"github.com/fedstreamer/streamer/pipeline/internal/admit"
	"github.com/fedstreamer/streamer/pipeline/rounds"
)

// Rounds says when a round closes and which updates it takes.
type Rounds = rounds.Settings

func rulesOf(r Rounds) admit.Rules { return admit.Rules(r.WithDefaults()) }

func encodeRules(rules admit.Rules) json.RawMessage {
	// A struct of strings and integers always encodes.
	text, _ := json.Marshal(rules)
	return text
}
