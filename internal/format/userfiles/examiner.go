package userfiles

import (
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/cell"
)

// examiner looks at the rows of a format in which each names its own fields.
type examiner struct {
	out *output
	// roles is for the last row's names.
	names []string
	roles map[string]int
}

// examine notes a row's time, and gives its upload. The file's first row must fit the settings.
func (e *examiner) examine(cells []cell.Cell, where string, number int) (upload, error) {
	if first := e.roles == nil; first || !slices.EqualFunc(cells, e.names, func(a cell.Cell, name string) bool { return a.Field.Name == name }) {
		e.names = namesOf(cells)
		e.roles = e.out.columns.roles(e.names)
		if e.out.columns.hasIDs(e.roles) {
			e.out.sawIDs()
		}
		// With privacy, no device's row may decide whether the others count.
		if first && !e.out.columns.Private {
			if _, err := e.out.columns.plan(e.names); err != nil {
				return upload{}, fmt.Errorf("%s %d: %w", where, number, err)
			}
		}
	}
	role := func(name string) *cell.Value {
		if place, found := e.roles[name]; found {
			return &cells[place].Value
		}
		return &noValue
	}
	if e.out.learnsDates() {
		e.out.sawTime(role(timeName), where, number)
	}
	return upload{idText(role(clientIDName)), idText(role(updateIDName))}, nil
}

var noValue cell.Value

func namesOf(cells []cell.Cell) []string {
	names := make([]string, len(cells))
	for i := range cells {
		names[i] = cells[i].Field.Name
	}
	return names
}
