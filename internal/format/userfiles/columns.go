package userfiles

import (
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/system/glob"
)

// Columns says how to read a user's columns. The zero value changes nothing.
type Columns struct {
	// The user's names for the reserved columns.
	ClientID, Round, Weight, Time string
	// Use has patterns of the other columns to keep. Empty keeps them all.
	Use []string
	// DateOrder is "dmy" or "mdy", and Decimal is "point" or "comma". They are
	// needed only if a file does not show which it uses.
	DateOrder, Decimal string
	// Separator is the one character between the cells of a CSV file, if that is known.
	Separator string
	// Private says that no row may show how the others are read.
	Private bool

	// Names are columns that the pipeline reads. A header that differs from
	// one only in case or spacing takes its spelling.
	Names []string
	// Text has the columns whose cells stay as written, even if they look like
	// numbers: 4.10 is not the firmware 4.1.
	Text []string

	// lenient lets a named column be absent, as it may be from one record.
	lenient bool
}

const (
	clientIDName = "client_id"
	updateIDName = "update_id"
	roundName    = "round"
	weightName   = "weight"
	timeName     = "time"
)

// Maps reports whether the settings rename or pick any column.
func (c Columns) Maps() bool { return c.renames() || len(c.Use) > 0 }

func (c Columns) renames() bool { return c.ClientID+c.Round+c.Weight+c.Time != "" }

type role struct{ name, source string }

func (c Columns) roles() []role {
	return []role{{clientIDName, c.ClientID}, {updateIDName, ""}, {roundName, c.Round}, {weightName, c.Weight}, {timeName, c.Time}}
}

// Fold gives the form that a column's name shares with its respellings.
func Fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) {
			return -1
		}
		return unicode.ToLower(r)
	}, norm.NFC.String(name))
}

// pick is a column of the output, and its place in the input.
type pick struct {
	name string
	from int
}

// header finds columns by their name, or else by a respelling of it.
type header struct {
	names         []string
	exact, folded map[string]int
}

const several = -2

func newHeader(names []string) (*header, error) {
	h := &header{names, make(map[string]int, len(names)), make(map[string]int, len(names))}
	for i, name := range names {
		if name == "" {
			continue
		}
		if _, taken := h.exact[name]; taken {
			return nil, unfit("two columns are called %s; rename one", arrowipc.Quote(name))
		}
		folded := Fold(name)
		_, taken := h.folded[folded]
		h.exact[name], h.folded[folded] = i, i
		if taken {
			h.folded[folded] = several
		}
	}
	return h, nil
}

func (h *header) find(name string, loosely bool) int {
	if i, found := h.exact[name]; found {
		return i
	}
	if i, found := h.folded[Fold(name)]; found && loosely {
		return i
	}
	return -1
}

// plan renames and picks columns, and drops those with no name. A header that
// was typed may spell a reserved name in any case.
func (c Columns) plan(names []string, typed bool) ([]pick, error) {
	h, err := newHeader(names)
	if err != nil {
		return nil, err
	}
	targets := make([][]string, len(names))
	reserved := map[string]bool{}
	var unnamed []role
	for _, role := range c.roles() {
		reserved[role.name] = true
		from := -1
		if role.source != "" {
			from = h.find(role.source, true)
		}
		switch {
		case from == several:
			return nil, unfit("several columns are spelled like %q; give source.columns.%s the exact name of one", role.source, role.name)
		case from >= 0:
			targets[from] = append(targets[from], role.name)
		case role.source != "" && !c.lenient && h.find(role.name, typed) < 0:
			return nil, unfit("source.columns.%s is %q, but the columns are %s", role.name, role.source, quoteSome(names))
		default:
			unnamed = append(unnamed, role)
		}
	}
	for _, role := range unnamed {
		if from := h.find(role.name, typed); from >= 0 && targets[from] == nil {
			targets[from] = []string{role.name}
		}
	}
	for _, name := range slices.Concat(c.Names, c.Text, c.Use) {
		if from := h.find(name, true); from >= 0 && !reserved[name] && !slices.Contains(targets[from], name) &&
			(slices.Contains(c.Names, name) || (targets[from] == nil && c.uses(name))) {
			targets[from] = append(targets[from], name)
		}
	}
	picks := make([]pick, 0, len(names))
	for from, name := range names {
		if targets[from] == nil && name != "" && !reserved[name] && c.uses(name) {
			picks = append(picks, pick{name, from})
		}
		for _, target := range targets[from] {
			picks = append(picks, pick{target, from})
		}
	}
	if len(picks) == 0 && !c.lenient {
		return nil, unfit("source.columns.use keeps none of the columns %s", quoteSome(names))
	}
	return picks, nil
}

// uses also keeps the members of a struct that a pattern names.
func (c Columns) uses(name string) bool {
	return len(c.Use) == 0 || slices.ContainsFunc(c.Use, func(pattern string) bool {
		pattern, name := strings.ToLower(pattern), strings.ToLower(name)
		return glob.Match(pattern, name) || glob.Match(pattern+"/*", name)
	})
}

// known gives the folded names that mark a row as the header.
func (c Columns) known() map[string]bool {
	names := map[string]bool{}
	for _, role := range c.roles() {
		names[Fold(role.name)], names[Fold(role.source)] = true, true
	}
	for _, name := range slices.Concat(c.Names, c.Text, c.Use) {
		names[Fold(name)] = true
	}
	delete(names, "")
	return names
}

func quoteSome(names []string) string {
	const most = 12
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, arrowipc.Quote(name))
	}
	if len(names) > most {
		quoted = append(quoted, "...")
	}
	return strings.Join(quoted, ", ")
}
