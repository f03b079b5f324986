package cut

import (
	"cmp"
	"slices"
	"sort"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// maxPeriods bounds a set of periods. It may hold a quarter more, so that it is seldom thinned.
const maxPeriods = 4096

// periods is a set of times, in order. No two of its periods touch.
type periods []ledger.Period

func (p periods) has(t int64) bool { return p.skip(t) != t }

// skip gives the first time from t on that is not in the set.
func (p periods) skip(t int64) int64 {
	i := sort.Search(len(p), func(i int) bool { return p[i].End > t })
	if i < len(p) && p[i].Start <= t {
		return p[i].End
	}
	return t
}

func (p *periods) add(period ledger.Period) {
	all := *p
	from := sort.Search(len(all), func(i int) bool { return all[i].End >= period.Start })
	to := sort.Search(len(all), func(i int) bool { return all[i].Start > period.End })
	if from < to {
		period = ledger.Period{Start: min(period.Start, all[from].Start), End: max(period.End, all[to-1].End)}
	}
	*p = slices.Replace(all, from, to, period)
	if len(*p) > maxPeriods+maxPeriods/4 {
		*p = p.thinned()
	}
}

// thinned fills the shortest gaps, and among equal ones the oldest.
func (p periods) thinned() periods {
	gaps := make([]int, len(p)-1)
	for i := range gaps {
		gaps[i] = i
	}
	slices.SortStableFunc(gaps, func(a, b int) int { return cmp.Compare(p[a+1].Start-p[a].End, p[b+1].Start-p[b].End) })
	kept := gaps[len(p)-maxPeriods:]
	slices.Sort(kept)
	thinned, first := make(periods, 0, len(p)), 0
	for _, last := range append(kept, len(p)-1) {
		thinned = append(thinned, ledger.Period{Start: p[first].Start, End: p[last].End})
		first = last + 1
	}
	return thinned
}
