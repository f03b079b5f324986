package lora

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/schemas"
)

// peftPrefix is what PEFT puts before the base model's names.
const peftPrefix = "base_model.model."

// layerOf gives the base model's name for the layer of an A factor.
func layerOf(variable string) (layer string, isA bool) {
	for _, names := range factorNames {
		if layer, isA := strings.CutSuffix(strings.TrimSuffix(variable, ".weight"), "."+names[0]); isA {
			return strings.TrimPrefix(layer, peftPrefix), true
		}
	}
	return "", false
}

// Layers gives the sorted names of the base model's layers that an adapter has factors for.
func Layers(adapter schemas.Model) (layers []string) {
	for name := range adapter {
		if layer, isA := layerOf(name); isA {
			layers = append(layers, layer)
		}
	}
	slices.Sort(layers)
	return layers
}

// CheckRanks holds factors against the JSON of an adapter's settings, unless that is empty.
func CheckRanks(settings string, factors schemas.Model) error {
	if settings == "" {
		return nil
	}
	var given ranks
	if err := json.Unmarshal([]byte(settings), &given); err != nil {
		return fmt.Errorf("the adapter's settings: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(factors)) {
		a, axis := name, 0
		if partner, isA := Partner(name); !isA {
			a, axis = partner, 1
		}
		layer, isFactor := layerOf(a)
		if !isFactor {
			continue
		}
		rank, known := given.of(layer)
		if shape := factors[name].Shape; known && (len(shape) < 2 || shape[axis] != rank) {
			return fmt.Errorf("%q has shape %v, but the adapter gives that layer rank %d", name, shape, rank)
		}
	}
	return nil
}

type ranks struct {
	Default  int             `json:"r"`
	Patterns json.RawMessage `json:"rank_pattern"`
}

// of takes the first pattern that ends the layer's name, as PEFT does. The rank is not known
// after a pattern that only Python can read.
func (r ranks) of(layer string) (rank int, known bool) {
	patterns := json.NewDecoder(bytes.NewReader(r.Patterns))
	if opening, _ := patterns.Token(); opening != json.Delim('{') {
		return r.Default, true
	}
	for patterns.More() {
		key, err := patterns.Token()
		if err != nil || patterns.Decode(&rank) != nil {
			return 0, false
		}
		matches, err := regexp.MatchString(fmt.Sprintf(`^(.*\.)?(%s)$`, key), layer)
		if matches || err != nil {
			return rank, matches
		}
	}
	return r.Default, true
}
