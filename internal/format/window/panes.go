package window

import (
	"maps"
	"math"
	"slices"
)

// Panes holds the summaries of panes, by the round that folded each, and merges them into
// windows. The zero Panes is empty.
//
// Time is split into blocks as long as a window, so a window is the end of one block and
// the start of the next. The first is merged from its newest pane backwards, and the second
// from its oldest forwards (van Herk, 1992). That order defines the result. From one window
// to the next nearly all of it can be reused, so each takes a few merges.
type Panes struct {
	summaries map[int64]any
	starts    map[int64]int64

	// ends[k] is nil or merges the last k of endPanes.
	endPanes []int64
	ends     []any
	// start merges startPanes.
	startPanes []int64
	start      any
	// devices says in how many of the counted panes each device has rows.
	counted []int64
	devices map[uint64]int32
	// running, unless nil, has the counted panes too.
	running Running
}

// Has reports whether a pane's summary is held.
func (p *Panes) Has(round int64) bool { return p.summaries[round] != nil }

// Len counts the summaries.
func (p *Panes) Len() int { return len(p.summaries) }

// Add takes over a summary.
func (p *Panes) Add(round, start int64, summary any) {
	if p.summaries == nil {
		p.summaries, p.starts, p.devices = map[int64]any{}, map[int64]int64{}, map[uint64]int32{}
	}
	p.summaries[round], p.starts[round] = summary, start
}

// Keep drops all other summaries, except those of the last window.
func (p *Panes) Keep(rounds map[int64]bool) {
	for _, round := range p.counted {
		rounds[round] = true
	}
	maps.DeleteFunc(p.summaries, func(round int64, _ any) bool { return !rounds[round] })
	maps.DeleteFunc(p.starts, func(round, _ int64) bool { return !rounds[round] })
}

// Merge gives the summary of a window, whose panes are in the order of time. So many of
// them lie in the earlier block.
func (p *Panes) Merge(form Form, panes []int64, earlier int) (whole any, devices int) {
	if p.running == nil {
		p.running = form.NewRunning()
	}
	p.follow(form, panes)
	if p.running != nil {
		return p.running.Summary(), len(p.devices)
	}
	whole = p.takeEnd(form, panes[:earlier], 1+int(math.Sqrt(float64(len(panes)))))
	form.Absorb(whole, p.extendStart(form, panes[earlier:]))
	return whole, len(p.devices)
}

// takeEnd keeps one in stride of the merges that lead to its result, and the last few.
// Keeping all could take many times the memory of the panes.
func (p *Panes) takeEnd(form Form, panes []int64, stride int) any {
	if len(panes) == 0 {
		return form.Zero()
	}
	known := 0
	for known < min(len(panes), len(p.endPanes)) && panes[len(panes)-1-known] == p.endPanes[len(p.endPanes)-1-known] {
		known++
	}
	ends := make([]any, len(panes)+1)
	copy(ends[:known+1], p.ends)
	for known > 0 && ends[known] == nil {
		known--
	}
	merged := ends[known]
	if known == 0 {
		merged = form.Zero()
	}
	for k := known + 1; k <= len(panes); k++ {
		merged = form.Prepend(p.summaries[panes[len(panes)-k]], merged)
		if k%stride == 0 || len(panes)-k < stride {
			ends[k] = merged
		}
	}
	ends[len(panes)] = nil
	p.endPanes, p.ends = panes, ends
	return merged
}

func (p *Panes) extendStart(form Form, panes []int64) any {
	known := len(p.startPanes)
	if known == 0 || known > len(panes) || !slices.Equal(p.startPanes, panes[:known]) {
		known, p.start = 0, form.Zero()
	}
	for _, round := range panes[known:] {
		form.Absorb(p.start, p.summaries[round])
	}
	p.startPanes = panes
	return p.start
}

// follow counts devices from the panes that have come and gone. Merging sets of devices would
// cost a whole window's for each pane.
func (p *Panes) follow(form Form, panes []int64) {
	before, after := p.counted, slices.Clone(panes)
	slices.Sort(after)
	p.counted = after
	for len(before) > 0 || len(after) > 0 {
		switch {
		case len(after) == 0 || (len(before) > 0 && before[0] < after[0]):
			p.count(form, before[0], -1)
			before = before[1:]
		case len(before) == 0 || after[0] < before[0]:
			p.count(form, after[0], 1)
			after = after[1:]
		default:
			before, after = before[1:], after[1:]
		}
	}
}

func (p *Panes) count(form Form, round int64, change int32) {
	switch {
	case p.running == nil:
	case change > 0:
		p.running.Enter(p.starts[round], p.summaries[round])
	default:
		p.running.Leave(p.starts[round], p.summaries[round])
	}
	for device := range form.Devices(p.summaries[round]) {
		p.devices[device] += change
		if p.devices[device] == 0 {
			delete(p.devices, device)
		}
	}
}
