package reading

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/spelling"
	"github.com/fedstreamer/streamer/internal/system/glob"
)

// The standard names of the columns that have a role.
const (
	ClientID = "client_id"
	UpdateID = "update_id"
	Round    = "round"
	Weight   = "weight"
	Time     = "time"
)

// Kind is the column in which an update may state that it holds values, deltas or gradients.
const Kind = "updates"

// Mapping gives a user's columns their roles.
type Mapping struct {
	ClientID string `json:"client_id,omitempty"`
	Round    string `json:"round,omitempty"`
	Weight   string `json:"weight,omitempty"`
	Time     string `json:"time,omitempty"`
	// Use has patterns of the other columns to keep. Empty keeps them all.
	Use []string `json:"use,omitempty"`
}

// IsZero reports whether the mapping leaves every column as it is.
func (m Mapping) IsZero() bool { return m.ClientID+m.Round+m.Weight+m.Time == "" && len(m.Use) == 0 }

// Role is a standard name, and the user's name for that column, if any.
type Role struct{ Name, Source string }

// Roles lists every role.
func (m Mapping) Roles() []Role {
	return []Role{{ClientID, m.ClientID}, {UpdateID, ""}, {Round, m.Round}, {Weight, m.Weight}, {Time, m.Time}}
}

// Uses also keeps the members of a struct that a pattern names.
func (m Mapping) Uses(name string) bool {
	return len(m.Use) == 0 || slices.ContainsFunc(m.Use, func(pattern string) bool {
		pattern, name := strings.ToLower(pattern), strings.ToLower(name)
		return glob.Match(pattern, name) || glob.Match(pattern+"/*", name)
	})
}

// Places gives the column of each role that a header has. A role takes the column with
// the user's name, or else that with its standard name, unless that has another role.
// Only a column that is single, which a tensor is not, may respell a standard name.
func (m Mapping) Places(h *Header, single func(column int) bool) (places map[string]int, err error) {
	places = map[string]int{}
	taken := map[int]bool{}
	for _, role := range m.Roles() {
		switch column := h.Find(role.Source); column {
		case Absent:
		case Several:
			err = fmt.Errorf("several columns are spelled like %.200q; give source.columns.%s the exact name of one", role.Source, role.Name)
		default:
			places[role.Name], taken[column] = column, true
		}
	}
	for _, role := range m.Roles() {
		_, placed := places[role.Name]
		switch column := h.Find(role.Name); {
		case placed, column == Absent, taken[column]:
		case column == Several && h.Has(role.Name):
			err = fmt.Errorf("%q appears twice", role.Name)
		case column != Several && (h.Has(role.Name) || single(column)):
			places[role.Name] = column
		}
	}
	return places, err
}

// What Header.Find gives in place of a column.
const (
	Absent  = -1
	Several = -2
)

// Header finds columns by their name, or else by a respelling of it.
type Header struct{ exact, folded map[string]int }

// NewHeader ignores columns with no name. Unless loose, it knows no respellings.
func NewHeader(names []string, loose bool) *Header {
	h := &Header{make(map[string]int, len(names)), make(map[string]int, len(names))}
	add := func(index map[string]int, name string, column int) {
		if _, taken := index[name]; taken {
			column = Several
		}
		if name != "" {
			index[name] = column
		}
	}
	for i, name := range names {
		add(h.exact, name, i)
		if loose {
			add(h.folded, spelling.Fold(name), i)
		}
	}
	return h
}

// Has reports whether any column has exactly that name.
func (h *Header) Has(name string) bool {
	_, found := h.exact[name]
	return found
}

// Find gives a column's index, Absent or Several.
func (h *Header) Find(name string) int {
	if column, found := h.exact[name]; found {
		return column
	}
	if column, found := h.folded[spelling.Fold(name)]; found {
		return column
	}
	return Absent
}
