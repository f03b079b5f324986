package main

import (
	"math"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

const (
	classes = 10
	// The last feature is a constant, whose weights are the biases.
	features    = pooledSide*pooledSide + 1
	biasFeature = 0.25
	variable    = "weights"
)

// weights are those of a softmax regression, or their gradient.
type weights [features][classes]float32

func weightsOf(tensor schemas.Tensor) *weights {
	var w weights
	for i, value := range tensor.Floats() {
		w[i/classes][i%classes] = float32(value)
	}
	return &w
}

func (w *weights) model() schemas.Model {
	flat := make([]float32, 0, features*classes)
	for i := range w {
		flat = append(flat, w[i][:]...)
	}
	return schemas.Model{variable: schemas.NewTensor(flat, features, classes)}
}

func (w *weights) scores(e *example) (scores [classes]float32) {
	for i, x := range &e.features {
		for class, weight := range &w[i] {
			scores[class] += x * weight
		}
	}
	return scores
}

// gradient gives that of the mean cross-entropy, and that loss.
func (w *weights) gradient(examples []example) (gradient *weights, loss float64) {
	gradient = new(weights)
	for n := range examples {
		e := &examples[n]
		residuals := softmax(w.scores(e))
		loss -= math.Log(float64(residuals[e.label]))
		residuals[e.label]--
		for i, x := range &e.features {
			share, row := x/float32(len(examples)), &gradient[i]
			for class, residual := range &residuals {
				row[class] += share * residual
			}
		}
	}
	return gradient, loss / float64(len(examples))
}

func softmax(scores [classes]float32) (chances [classes]float32) {
	highest := slices.Max(scores[:])
	var sum float32
	for class, score := range scores {
		// Without the floor, tiny chances are subnormal numbers, which are slow.
		chances[class] = float32(math.Exp(float64(max(score-highest, -40))))
		sum += chances[class]
	}
	for class := range chances {
		chances[class] /= sum
	}
	return chances
}

// accuracy is in percent.
func (w *weights) accuracy(examples []example) float64 {
	right := 0
	for n := range examples {
		scores := w.scores(&examples[n])
		if slices.Index(scores[:], slices.Max(scores[:])) == examples[n].label {
			right++
		}
	}
	return 100 * float64(right) / float64(len(examples))
}
