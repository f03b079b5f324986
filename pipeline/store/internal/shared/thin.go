package shared

// KeepRecent is how many of the highest versions are never thinned.
const KeepRecent = 4

// Thin picks, from versions in rising order, those that a thinned set does without.
// It spares the lowest and the highest few.
//
// A replay starts at a checkpoint, so if retention ends between two, the rounds up to
// the later one are out of reach. A version goes only if that stays within a tenth of
// the rounds that are retained. Gaps so grow with age, and the number of versions with
// the logarithm of the highest.
func Thin(versions []int64) (surplus []int64) {
	if len(versions) == 0 {
		return nil
	}
	kept, highest := versions[0], versions[len(versions)-1]
	for i := 1; i < len(versions)-KeepRecent; i++ {
		lost, retained := versions[i+1]-kept-1, highest-kept-1
		if lost <= retained/10 {
			surplus = append(surplus, versions[i])
		} else {
			kept = versions[i]
		}
	}
	return surplus
}
