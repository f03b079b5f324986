package kernels

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/fedstreamer/streamer/schemas"
)

// benchmarkUpdates are float32, and distinct in memory as real ones are.
func benchmarkUpdates(clients, parameters int) [][]byte {
	random := rand.New(rand.NewPCG(1, 2))
	values := make([]float32, parameters+clients)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	data := schemas.NewTensor(values).Data
	updates := make([][]byte, clients)
	for i := range updates {
		updates[i] = slices.Clone(data[4*i:][:4*parameters])
	}
	return updates
}

func BenchmarkCheckThenAccumulate(b *testing.B) {
	for _, size := range []struct{ clients, parameters int }{{10_000, 1000}, {500, 200_000}} {
		updates, acc := benchmarkUpdates(size.clients, size.parameters), make([]float64, size.parameters)
		for _, together := range []int{1, 2, 4, 8} {
			b.Run(fmt.Sprintf("parameters=%d/together=%d", size.parameters, together), func(b *testing.B) {
				b.SetBytes(int64(4 * size.clients * size.parameters))
				terms := make([]Term, 0, together)
				for b.Loop() {
					for group := range slices.Chunk(updates, together) {
						terms = terms[:0]
						for _, data := range group {
							if Finite(schemas.Float32, data) {
								terms = append(terms, Term{Data: data, Scale: 3})
							}
						}
						Accumulate(acc, schemas.Float32, terms)
					}
				}
			})
		}
	}
}

func BenchmarkFinite(b *testing.B) {
	updates := benchmarkUpdates(500, 200_000)
	b.SetBytes(4 * 500 * 200_000)
	for b.Loop() {
		for _, data := range updates {
			Finite(schemas.Float32, data)
		}
	}
}

func BenchmarkTrimmedMean(b *testing.B) {
	const clients, parameters = 100, 1_000_000
	updates, dst := benchmarkUpdates(clients, parameters), make([]float64, parameters)
	for _, cut := range []int{20, 49} {
		b.Run(fmt.Sprintf("cut=%d", cut), func(b *testing.B) {
			b.SetBytes(4 * clients * parameters)
			for b.Loop() {
				TrimmedMean(dst, schemas.Float32, updates, cut)
			}
		})
	}
}

func BenchmarkCopyAndChecksum(b *testing.B) {
	const size, piece = 100 * 960 << 10, 960 << 10
	src, dst := slices.Repeat([]byte{1}, size), slices.Repeat([]byte{2}, size)
	b.SetBytes(size)
	for b.Loop() {
		for at := 0; at < size; at += piece {
			CopyAndChecksum(dst[at:][:piece], src[at:][:piece], 0)
		}
	}
}
