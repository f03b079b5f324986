package training

import (
	"encoding/json"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// Instructions tell devices which variables an update must have, and in what form.
func (r *Rule) Instructions() schemas.Instructions {
	return schemas.Instructions{Partial: r.settings.Partial, Sync: r.settings.syncPatterns(), LoRA: r.settings.LoRA}
}

// syncPatterns is empty if every variable is on-write.
func (s Settings) syncPatterns() string {
	if !slices.ContainsFunc(s.Variables, func(v Variable) bool { return v.Sync != schemas.SynchronizationOnWrite }) {
		return ""
	}
	pairs := make([][2]string, len(s.Variables))
	for i, v := range s.Variables {
		pairs[i] = [2]string{v.Match, v.Sync.String()}
	}
	text, _ := json.Marshal(pairs) // strings always encode
	return string(text)
}
