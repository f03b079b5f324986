package history

import (
	"errors"
	"fmt"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/schemas"
)

// Reshaped gives the state as a rule would go on from it, less some variables and with others.
// The server must have a model.
func (s Server) Reshaped(rule executor.Rule, drop []string, add schemas.Model) (executor.State, error) {
	from := s.State
	if from == nil {
		var err error
		if from, err = rule.Start(s.Initial); err != nil {
			return nil, fmt.Errorf("the settings do not fit model.init: %w", err)
		}
	}
	reshapable, can := from.(executor.Reshapable)
	if !can {
		return nil, errors.New("this rule declares its own variables, so its model cannot be reshaped")
	}
	state, err := rule.Restore(reshapable.SaveReshaped(drop, add))
	if err != nil {
		return nil, fmt.Errorf("the settings do not fit the reshaped model: %w", err)
	}
	return state, nil
}
