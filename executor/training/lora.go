package training

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/lora"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	loraProduct = "product"
	maxLoRARank = 256
	// A client may always have commonRank. More than the model has would only let one device slow a round.
	commonRank = 64
	// maxFactor bounds a factor's elements, so that the square of no sum of weighted products overflows.
	maxFactor = 1e15
)

// pair is an adapter whose product B·A is averaged. A is [rank, inputs] and B is [outputs, rank].
// A convolution's further dimensions count among A's inputs.
type pair struct {
	// a and b are indices among the scheme's variables.
	a, b                  int
	rank, inputs, outputs int
}

// checkLoRA refuses what has no meaning for factors of different ranks.
func (r *Rule) checkLoRA() error {
	const key, frozen = "model.lora", "; leave it out, and freeze A with sync: none"
	switch s := r.settings; {
	case s.LoRA == "":
		return nil
	case s.LoRA != loraProduct:
		return schemas.BadSetting(key, "%q is not product", s.LoRA)
	case s.Privacy != nil:
		return schemas.BadSetting(key, "cannot be used with privacy, since noise on a product has its full size"+frozen)
	case s.Updates != values:
		return schemas.BadSetting(key, "needs model.updates: values, since the product of two changes is not the change of the product")
	case r.aggregator != nil || s.Aggregate.Method != "mean":
		return schemas.BadSetting(key, "needs aggregate.method: mean, since only a sum of products can be kept as factors"+frozen)
	case r.bounded():
		return schemas.BadSetting(key, "cannot be used with clipping or zeroing, which measure the factors and not their product"+frozen)
	case !r.replaces:
		return schemas.BadSetting(key, "cannot be used with an optimizer, whose state would not follow the factors as they turn"+frozen)
	}
	return nil
}

// findPairs sets s.pairs, or says why the model's factors do not make any.
func (s *scheme) findPairs() error {
	for i := range s.variables {
		v := &s.variables[i]
		if !v.factor {
			continue
		}
		if strings.HasSuffix(v.Name, ".bias") {
			return fmt.Errorf("model.lora: product cannot be used with lora_bias, since %s is no part of a product", quote(v.Name))
		}
		name, isA := lora.Partner(v.Name)
		j, found := slices.BinarySearchFunc(s.variables, name, func(v variable, name string) int { return cmp.Compare(v.Name, name) })
		if !found || !s.variables[j].factor || !v.trainable || v.aggregation != schemas.AggregationMean {
			return fmt.Errorf("model.lora: product needs both %s and %s, trainable and averaged", quote(v.Name), quote(name))
		}
		if !isA {
			continue
		}
		a, b := v, &s.variables[j]
		if len(a.Shape) < 2 || len(b.Shape) < 2 || a.Shape[0] != b.Shape[1] || a.length == 0 || b.length == 0 ||
			b.length != b.Shape[0]*b.Shape[1] || a.Shape[0] > maxLoRARank {
			return fmt.Errorf("model.lora: product needs %s to be [rank, inputs] and %s [outputs, rank], with a rank from 1 to %d, not %v and %v",
				quote(a.Name), quote(b.Name), maxLoRARank, a.Shape, b.Shape)
		}
		s.pairs = append(s.pairs, pair{a: i, b: j, rank: a.Shape[0], inputs: a.length / a.Shape[0], outputs: b.Shape[0]})
	}
	// A gateway with no model.init starts the rule on no variables.
	if s.rule.settings.LoRA != "" && len(s.pairs) == 0 && len(s.variables) > 0 {
		return fmt.Errorf("model.lora: product finds no variables named with lora_A and lora_B, only such as %s", quote(s.variables[0].Name))
	}
	return nil
}
