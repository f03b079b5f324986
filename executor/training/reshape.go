package training

import (
	"maps"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/schemas"
)

var _ executor.Reshapable = (*state)(nil)

// SaveReshaped implements executor.Reshapable. Restore starts whatever an added variable lacks.
func (s *state) SaveReshaped(drop []string, add schemas.Model) any {
	tree := s.Save().(map[string]any)
	for _, part := range []string{"model", "on_read", "slots", "wide", "missed"} {
		byVariable, _ := tree[part].(map[string]any)
		for _, name := range drop {
			delete(byVariable, name)
		}
	}
	model, missed := tree["model"].(map[string]any), map[string]any{}
	earlier, _ := tree["missed"].(map[string]any)
	maps.Copy(missed, earlier)
	for name, tensor := range add {
		// Fresh slots need the bias correction of step 1.
		model[name], missed[name] = tensor, s.steps
	}
	tree["missed"] = missed
	return tree
}
