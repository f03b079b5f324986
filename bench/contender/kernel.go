package main

import (
	"os"
	"slices"
	"time"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// prepareKernel gives the weighted sum of a matrix's rows by the accumulate kernel alone.
func prepareKernel(path string, parameters, together int) work {
	data := harness.Must(os.ReadFile(path))
	size := schemas.Float32.Size()
	var terms []kernels.Term
	for row := range slices.Chunk(data, (1+parameters)*size) {
		weight := schemas.Tensor{DType: schemas.Float32, Data: row}.Float(0)
		terms = append(terms, kernels.Term{Data: row[size:], Scale: weight})
	}
	sums := make([]float64, parameters)
	return func() ([]float64, time.Duration) {
		clear(sums)
		start := time.Now()
		for group := range slices.Chunk(terms, together) {
			kernels.Accumulate(sums, schemas.Float32, group)
		}
		return sums, time.Since(start)
	}
}
