package setup

import (
	"errors"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/schemas"
)

func (e *Env) completeDevices() error {
	private := privacy.Of(e.Rule) != nil
	if err := e.Devices.Check(e.Rounds, private); err != nil {
		return err
	}
	e.Devices = e.Devices.WithDefaults(private)
	return nil
}

// CheckDirection refuses settings for devices that the stores give no way to follow.
func (e *Env) CheckDirection() error {
	switch {
	case (e.CheckIns == nil) != (e.Plans == nil):
		return errors.New("the stores CheckIns and Plans need each other")
	case e.Devices.Select != nil && e.CheckIns == nil:
		return errors.New("a selection of devices needs the stores CheckIns and Plans")
	case e.Devices.Evaluation != nil && e.Reports == nil:
		return errors.New("an evaluation needs the store Reports")
	default:
		return nil
	}
}

// Expects is training.Rule's method, and gives nothing for a rule that lacks it.
func Expects(rule executor.Rule, model []schemas.Spec) (updates string, asValues []string) {
	type expecter interface {
		Expects([]schemas.Spec) (string, []string)
	}
	if rule, ok := rule.(expecter); ok {
		return rule.Expects(model)
	}
	return "", nil
}

// Instructions gives what a rule tells devices of the variables that they send.
func Instructions(rule executor.Rule) schemas.Instructions {
	if rule, ok := rule.(interface{ Instructions() schemas.Instructions }); ok {
		return rule.Instructions()
	}
	return schemas.Instructions{}
}
