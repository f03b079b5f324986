package privacy

// Selecting which keys to show has half of δ. That half can run out before ε does, if the
// budget is raised. Later releases then take so little that δ never runs out.
const (
	// lateSelection is the fraction of what is left of δ that a whole budget of such releases takes.
	lateSelection = 0.001
	// plannedSelection is the fraction of δ that a count of releases leaves for selection.
	plannedSelection = 0.51
)

// WithSelection sets aside half of Delta for selecting keys, in equal parts for
// the releases that the other half and MaxParticipations allow a device.
func (s Settings) WithSelection() Settings {
	half := s
	half.Delta, half.SelectionDelta = s.Delta/2, 0
	releases := max(half.Releases(), 1)
	if s.MaxParticipations > 0 {
		releases = min(releases, int64(s.MaxParticipations))
	}
	s.SelectionDelta = half.Delta / float64(releases)
	return s
}

// FitSelection lowers what the release spends on selecting keys, if it would pass half of δ.
// Call it once, after the last Add.
func (c *Charge) FitSelection() {
	s := &c.settings
	// The margin covers the rounding of a sum of equal parts.
	if s.SelectionDelta == 0 || c.Settle().Spent().Delta <= float64(s.Delta*(0.5+1e-6)) {
		return
	}
	if left := 1 - c.account.Spent().Delta/s.Delta; left > 0 {
		s.SelectionDelta = float64(s.SelectionDelta * float64(2*lateSelection*left))
	}
}

// Threshold is the height that noise of a deviation exceeds with a chance of
// at most SelectionDelta/keys. A pipeline's rule needs Key.Threshold.
func (s Settings) Threshold(deviation float64, keys int) float64 {
	chance := s.SelectionDelta / float64(keys)
	if s.Laplace {
		return laplaceThreshold(deviation, chance)
	}
	sigmas := bisect(0, farTail, func(x float64) bool { return upperTail(x) <= chance })
	return float64(sigmas * deviation)
}

// Threshold is Settings.Threshold for the δ that this release is charged. If a device alone
// can make that many keys appear, each with a count of 1, show only keys whose noised count
// is above 1+Threshold.
func (k Key) Threshold(deviation float64, keys int) float64 {
	if k.charge != nil {
		return k.charge.settings.Threshold(deviation, keys)
	}
	return k.settings.Threshold(deviation, keys)
}
