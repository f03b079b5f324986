package privacy

import (
	"slices"
	"strconv"

	"github.com/fedstreamer/streamer/schemas"
)

const (
	fittedBuffers = 4
	// maxFitted is the longest run that FitBLT takes, and fitWork bounds its releases times its tries.
	maxFitted = 100_000
	fitWork   = 30_000_000
	maxTries  = 3000
	// fitDigits keeps the parameters short enough to copy into a config.
	fitDigits = 5
)

// FitBLT gives the parameters under which least noise gathers, as a mean over a run of so many
// releases. The result is the same on every CPU, and never worse than independent noise.
func FitBLT(releases, minSeparation int64, maxParticipations int) (*BLT, error) {
	if releases < 1 || releases > maxFitted {
		return nil, schemas.BadSetting("stop.rounds", "must be from 1 to %d for privacy.blt to be worked out, not %d", maxFitted, releases)
	}
	independent := &BLT{Decay: []float64{0}, Scale: []float64{0}, MinSeparation: minSeparation}
	if err := independent.check(); err != nil {
		return nil, err
	}
	s := search{releases: releases, separation: minSeparation, participations: maxParticipations, tries: min(maxTries, fitWork/releases)}
	fitted := s.bltAt(s.descend(s.start()))
	for j := range fitted.Decay {
		// Rounding this way keeps HasBoundedNoise true. Only a decay near 0 can lose much of itself.
		decay := roundDecay(fitted.Decay[j])
		fitted.Scale[j] = roundTo(min(fitted.Scale[j]*(1-1e-3), fitted.Scale[j]*decay/fitted.Decay[j]*(1-1e-4)), fitDigits)
		fitted.Decay[j] = decay
	}
	if s.lossOf(fitted) >= s.lossOf(independent) {
		return independent, nil
	}
	return fitted, nil
}

// roundDecay keeps the digits of the distance from 1, which is what matters.
func roundDecay(decay float64) float64 { return roundTo(1-roundTo(1-decay, fitDigits), 12) }

func roundTo(x float64, digits int) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', digits, 64), 64)
	return rounded
}

// search is Hooke and Jeeves's pattern search, with steps that multiply. Libraries' optimizers
// differ between CPUs, and a standby that found other parameters would start another run.
type search struct {
	releases, separation int64
	participations       int
	tries                int64
}

// point has each buffer's θ/(1−θ), and then each one's ω/θ. All are positive.
type point [2 * fittedBuffers]float64

func (s *search) bltAt(p point) *BLT {
	b := &BLT{MinSeparation: s.separation}
	for j, memory := range p[:fittedBuffers] {
		decay := memory / (1 + memory)
		b.Decay, b.Scale = append(b.Decay, decay), append(b.Scale, float64(decay*p[fittedBuffers+j]))
	}
	return b
}

func (s *search) lossOf(b *BLT) float64 {
	return float64(b.sensitivitySquared(s.releases, s.participations) * b.gatheredVariance(s.releases))
}

// candidate is a point with its loss.
type candidate struct {
	point
	loss float64
}

// better gives the best so far, unless a point is allowed and beats it.
func (s *search) better(best candidate, p point) candidate {
	s.tries--
	if b := s.bltAt(p); b.HasBoundedNoise() {
		if loss := s.lossOf(b); best.loss == 0 || loss < best.loss {
			return candidate{p, loss}
		}
	}
	return best
}

// start tries buffers whose memories grow by a ratio, and whose weights fall as its root, as
// those of the square root of the running sum's matrix do.
func (s *search) start() (best candidate) {
	for _, root := range []float64{1.2, 1.6, 2, 3, 4, 6, 9} {
		for _, first := range []float64{0.01, 0.1, 0.3, 0.45, 0.6} {
			p, memory, weight := point{}, 1.0, first
			for j := range fittedBuffers {
				p[j], p[fittedBuffers+j] = memory, weight
				memory, weight = float64(memory*root)*root, weight/root
			}
			best = s.better(best, p)
		}
	}
	return best
}

func (s *search) descend(best candidate) point {
	for step := 1.0; step > 1e-3 && s.tries > 0; {
		next := s.explore(best, step)
		if next.loss >= best.loss {
			step /= 2
		}
		for next.loss < best.loss && s.tries > 0 {
			// Go as far again in the direction that helped.
			ahead := next.point
			for i := range ahead {
				ahead[i] = float64(ahead[i]*ahead[i]) / best.point[i]
			}
			best = next
			if !slices.ContainsFunc(ahead[:], isExtreme) {
				if from := s.better(candidate{}, ahead); from.loss > 0 {
					next = s.explore(from, step)
				}
			}
		}
	}
	return best.point
}

func isExtreme(x float64) bool { return !within(x, 1e-9, 1e9) }

// explore moves each coordinate up or down, where that helps.
func (s *search) explore(best candidate, step float64) candidate {
	for i := range best.point {
		for _, factor := range []float64{1 + step, 1 / (1 + step)} {
			p := best.point
			p[i] = float64(p[i] * factor)
			if isExtreme(p[i]) {
				continue
			}
			if next := s.better(best, p); next.loss < best.loss {
				best = next
				break
			}
		}
	}
	return best
}
