package firstreading

import (
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/system/glob"
)

// mapping says how to read a user's columns.
type mapping struct {
	ClientID, Round, Weight, Time string
	Use                           []string
	DateOrder, Decimal            string
}

const (
	clientIDName = "client_id"
	updateIDName = "update_id"
	roundName    = "round"
	weightName   = "weight"
	timeName     = "time"
)

func (c mapping) renames() bool { return c.ClientID+c.Round+c.Weight+c.Time != "" }

type role struct{ name, source string }

func (c mapping) roles() []role {
	return []role{{clientIDName, c.ClientID}, {updateIDName, ""}, {roundName, c.Round}, {weightName, c.Weight}, {timeName, c.Time}}
}

// fold gives the form that a column's name shares with its respellings.
func fold(name string) string {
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
	exact, folded map[string]int
}

const several = -2

func newHeader(names []string) (*header, error) {
	h := &header{make(map[string]int, len(names)), make(map[string]int, len(names))}
	for i, name := range names {
		if name == "" {
			continue
		}
		if _, taken := h.exact[name]; taken {
			return nil, unfit("two columns are called %s; rename one", arrowipc.Quote(name))
		}
		folded := fold(name)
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
	if i, found := h.folded[fold(name)]; found && loosely {
		return i
	}
	return -1
}

// plan renames and picks columns, and drops those with no name. A header that
// was typed may spell a reserved name in any case.
func (c mapping) plan(names []string, typed bool) ([]pick, error) {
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
		default:
			unnamed = append(unnamed, role)
		}
	}
	for _, role := range unnamed {
		if from := h.find(role.name, typed); from >= 0 && targets[from] == nil {
			targets[from] = []string{role.name}
		}
	}
	for _, name := range c.Use {
		if from := h.find(name, true); from >= 0 && !reserved[name] && targets[from] == nil && c.uses(name) {
			targets[from] = []string{name}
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
	return picks, nil
}

// uses also keeps the members of a struct that a pattern names.
func (c mapping) uses(name string) bool {
	return len(c.Use) == 0 || slices.ContainsFunc(c.Use, func(pattern string) bool {
		pattern, name := strings.ToLower(pattern), strings.ToLower(name)
		return glob.Match(pattern, name) || glob.Match(pattern+"/*", name)
	})
}
