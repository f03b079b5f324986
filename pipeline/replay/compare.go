package replay

import (
	"fmt"
	"math"

	"github.com/fedstreamer/streamer/pipeline/internal/history"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

// Comparison sets a trial's round beside production's of the same number.
type Comparison struct {
	// Distance is the L2 distance between the two models, StepDistance that
	// between their changes in this round, and ProductionStep the length of
	// production's change. They span the variables that both have.
	Distance       float64
	StepDistance   float64
	ProductionStep float64
	Differences    []Difference
	// Withheld is set if the updates are private, which leaves Differences empty.
	Withheld bool
}

// Difference is an update that the two treated differently in a round.
type Difference struct {
	sources.Partition
	Offset   int64  `json:"offset"`
	Row      int    `json:"row"`
	ClientID string `json:"client_id"`
	// Production and Trial are "counted", "not counted", a rejection's reason,
	// or what the rule did, such as "clipped".
	Production string `json:"production"`
	Trial      string `json:"trial"`
}

func (d Difference) String() string {
	return fmt.Sprintf("client %q at %s, offset %d, row %d: %s in production, %s in the trial", d.ClientID, d.Partition, d.Offset, d.Row, d.Production, d.Trial)
}

// transition is one side's model before and after a round.
type transition struct {
	before, after history.Server
	notes         *treatments
}

func compare(production, trial transition, private bool) *Comparison {
	var distance, stepDistance, step float64
	was, trialWas, trialIs := variablesOf(production.before), variablesOf(trial.before), variablesOf(trial.after)
	for _, leaf := range schemas.Flatten(production.after.Value()["model"]) {
		name := leaf.Path.String()
		is, isTensor := leaf.Value.(schemas.Tensor)
		other, shared := trialIs[name]
		if !isTensor || !shared || other.Len() != is.Len() {
			continue
		}
		from, otherFrom := unlessReshaped(was[name], is), unlessReshaped(trialWas[name], is)
		for i := range is.Len() {
			a, b := is.Float(i), other.Float(i)
			change, otherChange := a-elementOrZero(from, i), b-elementOrZero(otherFrom, i)
			distance += square(a - b)
			stepDistance += square(change - otherChange)
			step += square(change)
		}
	}
	c := &Comparison{Distance: math.Sqrt(distance), StepDistance: math.Sqrt(stepDistance), ProductionStep: math.Sqrt(step), Withheld: private}
	if !private {
		c.Differences = differences(production.notes, trial.notes)
	}
	return c
}

// unlessReshaped gives a variable as it was, or nothing if it had another size.
func unlessReshaped(was, is schemas.Tensor) schemas.Tensor {
	if was.Len() != is.Len() {
		return schemas.Tensor{}
	}
	return was
}

func square(x float64) float64 { return float64(x * x) }

func elementOrZero(t schemas.Tensor, i int) float64 {
	if t.Data == nil {
		return 0
	}
	return t.Float(i)
}

func variablesOf(s history.Server) schemas.Model {
	model := schemas.Model{}
	for _, leaf := range schemas.Flatten(s.Value()["model"]) {
		if tensor, ok := leaf.Value.(schemas.Tensor); ok {
			model[leaf.Path.String()] = tensor
		}
	}
	return model
}
