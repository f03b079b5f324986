package demo

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// classifier is a softmax regression from pixels to digits.
type classifier struct {
	kernel [classes][pixels]float64
	bias   [classes]float64
}

func classifierFrom(model schemas.Model) (*classifier, error) {
	kernel, bias := model["kernel"], model["bias"]
	if !slices.Equal(kernel.Shape, []int{classes, pixels}) || !slices.Equal(bias.Shape, []int{classes}) {
		return nil, fmt.Errorf("it is not the demo's model, which has kernel [%d %d] and bias [%[1]d]", classes, pixels)
	}
	c := &classifier{}
	copy(c.bias[:], bias.Floats())
	weights := kernel.Floats()
	for class := range classes {
		copy(c.kernel[class][:], weights[class*pixels:])
	}
	return c, nil
}

func (c *classifier) model() schemas.Model {
	var kernel, bias []float32
	for class := range classes {
		bias = append(bias, float32(c.bias[class]))
		for _, weight := range c.kernel[class] {
			kernel = append(kernel, float32(weight))
		}
	}
	return schemas.Model{"kernel": schemas.NewTensor(kernel, classes, pixels), "bias": schemas.NewTensor(bias)}
}

func (c *classifier) probabilities(of *image) (p [classes]float64) {
	for class := range classes {
		p[class] = c.bias[class]
		for pixel, value := range of.pixels {
			p[class] += c.kernel[class][pixel] * value
		}
	}
	highest, sum := slices.Max(p[:]), 0.0
	for class := range p {
		p[class] = math.Exp(p[class] - highest)
		sum += p[class]
	}
	for class := range p {
		p[class] /= sum
	}
	return p
}

// evaluate gives the mean cross-entropy and the share classified correctly.
func (c *classifier) evaluate(images []image) (loss, accuracy float64) {
	for i := range images {
		p := c.probabilities(&images[i])
		loss -= math.Log(max(p[images[i].label], math.SmallestNonzeroFloat64))
		if slices.Index(p[:], slices.Max(p[:])) == images[i].label {
			accuracy++
		}
	}
	return loss / float64(len(images)), accuracy / float64(len(images))
}

// trained gives a copy after stochastic gradient descent on the images.
func (c classifier) trained(images []image, epochs int, rate float64, random *rand.Rand) *classifier {
	for range epochs {
		for _, i := range random.Perm(len(images)) {
			slope := c.probabilities(&images[i])
			slope[images[i].label]--
			for class := range classes {
				step := rate * slope[class]
				c.bias[class] -= step
				for pixel, value := range images[i].pixels {
					c.kernel[class][pixel] -= step * value
				}
			}
		}
	}
	return &c
}

// scale multiplies every parameter.
func (c *classifier) scale(factor float64) {
	for class := range classes {
		c.bias[class] *= factor
		for pixel := range pixels {
			c.kernel[class][pixel] *= factor
		}
	}
}
