package replay

import (
	"math/rand/v2"

	"github.com/fedstreamer/streamer/internal/format/lora"
	"github.com/fedstreamer/streamer/schemas"
)

// sketchWidth is the most columns that a product is measured in.
const sketchWidth = 32

// product measures a pair of LoRA factors by B·A, which alone means the same at every rank.
// It adds A's columns up in a few groups, each with a random sign. That count sketch keeps
// norms and angles on average, and exactly if no group has two columns.
type product struct {
	a, b            string
	inputs, outputs int
	// signs has one for each column of A.
	signs []float64
}

// findProducts takes a seed that devices could not know, so none can aim at what the signs cancel.
func findProducts(specs []schemas.Spec, seed uint64) (products []product) {
	shapes := map[string][]int{}
	for _, spec := range specs {
		shapes[spec.Name] = spec.Shape
	}
	random := rand.New(rand.NewPCG(seed, 0))
	for _, a := range specs {
		b, isA := lora.Partner(a.Name)
		length := schemas.Tensor{Shape: a.Shape}.Len()
		if !isA || len(a.Shape) < 2 || len(shapes[b]) < 2 || length == 0 {
			continue
		}
		p := product{a: a.Name, b: b, inputs: length / a.Shape[0], outputs: shapes[b][0]}
		for range p.inputs {
			p.signs = append(p.signs, float64(2*random.IntN(2)-1))
		}
		products = append(products, p)
	}
	return products
}

func (p product) width() int { return min(p.inputs, sketchWidth) }

// sketch adds to outputs × width numbers, and reports false if the tensors are not the pair at any rank.
func (p product) sketch(into []float64, a, b schemas.Tensor) bool {
	rank, width := a.Len()/p.inputs, p.width()
	if a.Data == nil || b.Data == nil || a.Len() != rank*p.inputs || b.Len() != p.outputs*rank {
		return false
	}
	grouped := make([]float64, rank*width)
	for i, x := range a.Floats() {
		row, column := i/p.inputs, i%p.inputs
		grouped[row*width+column%width] += p.signs[column] * x
	}
	for i, x := range b.Floats() {
		row, component := into[i/rank*width:][:width], grouped[i%rank*width:]
		for j := range row {
			row[j] += x * component[j]
		}
	}
	return true
}
