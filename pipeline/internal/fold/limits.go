package fold

import (
	"math"

	"github.com/fedstreamer/streamer/schemas"
)

// Limits bound the memory that one record may claim, in bytes.
type Limits struct {
	// Plausible is the most that a chunked value may take of memory when the disk is full.
	Plausible int64
	// Expansion is for Decoder.SetMaxExpansion.
	Expansion int
}

// noLimits is for positions that have been admitted, perhaps under other limits.
var noLimits = Limits{Plausible: math.MaxInt64}

// LimitsFor allows twice the size of a model in float64, and some to spare. With a
// nil model, an update that is not tabular may be the first of a model of any size.
func LimitsFor(model []schemas.Spec, tabular bool) Limits {
	size := 0
	for _, spec := range model {
		size += 16 * schemas.Tensor{Shape: spec.Shape}.Len()
	}
	limits := Limits{Plausible: int64(64<<20 + size)}
	if model != nil || tabular {
		limits.Expansion = 128<<20 + size
	}
	return limits
}

func (f *Folder) setLimits(limits Limits) {
	f.limits = limits
	f.value.decoder.SetMaxExpansion(limits.Expansion)
}

// LimitExpansion replaces the limit that follows from the model, until the next round.
func (f *Folder) LimitExpansion(bytes int) { f.setLimits(Limits{Expansion: bytes}) }
