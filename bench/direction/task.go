package main

import (
	"math"
	"math/rand/v2"
	"slices"
)

// The task is a logistic regression, whose labels come from a hidden plane.
const (
	features       = 100
	examplesEach   = 20
	testExamples   = 2000
	learningRate   = 0.01
	targetAccuracy = 0.92
)

type example struct {
	x []float64
	// y is 1 or 0.
	y float64
}

func normal(random *rand.Rand, deviation float64) []float64 {
	values := make([]float64, features)
	for i := range values {
		values[i] = deviation * random.NormFloat64()
	}
	return values
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

// drawExamples gives some that lie around a centre of their own, so that devices differ.
func drawExamples(random *rand.Rand, plane []float64, count int) (examples []example) {
	centre := normal(random, 0.5)
	for range count {
		e := example{x: normal(random, 1)}
		for i := range e.x {
			e.x[i] += centre[i]
		}
		if dot(plane, e.x) > 0 {
			e.y = 1
		}
		examples = append(examples, e)
	}
	return examples
}

// trainDelta gives the change that one epoch of stochastic gradient descent makes.
func trainDelta(start []float64, examples []example) []float32 {
	w := slices.Clone(start)
	for _, e := range examples {
		step := learningRate * (e.y - 1/(1+math.Exp(-dot(w, e.x))))
		for i := range w {
			w[i] += step * e.x[i]
		}
	}
	delta := make([]float32, features)
	for i := range w {
		delta[i] = float32(w[i] - start[i])
	}
	return delta
}

func accuracy(w []float64, examples []example) float64 {
	right := 0
	for _, e := range examples {
		if (dot(w, e.x) > 0) == (e.y == 1) {
			right++
		}
	}
	return float64(right) / float64(len(examples))
}
