package userfiles

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/format/spelling"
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

	// Names are columns that the pipeline reads, and Text those that it reads only as text.
	Names, Text []string
	// Portable has each record say how its columns are mapped, for a pipeline that does not know.
	Portable bool
	// File, unless 0, goes on the records of a file with update ids. It must be new for each file that is sent.
	File int64
	// RowsRead counts the rows that the file had when it was last read. Later rows may not change their meaning.
	RowsRead int64

	// folders has the columns that the file's path gives.
	folders []reading.Constant
}

const (
	clientIDName = reading.ClientID
	updateIDName = reading.UpdateID
	roundName    = reading.Round
	weightName   = reading.Weight
	timeName     = reading.Time
)

func (c Columns) mapping() reading.Mapping {
	return reading.Mapping{ClientID: c.ClientID, Round: c.Round, Weight: c.Weight, Time: c.Time, Use: c.Use}
}

// roles finds the columns that have a role, as far as that is clear.
func (c Columns) roles(names []string) map[string]int {
	places, _ := c.mapping().Places(reading.NewHeader(names, true), func(int) bool { return true })
	return places
}

// hasIDs reports whether rows with these roles have an update_id.
func (c Columns) hasIDs(roles map[string]int) bool {
	_, found := roles[updateIDName]
	return found || c.inFolders(updateIDName)
}

// pick is a column that is read, under the name that it is read by.
type pick struct {
	name string
	from int
}

// plan lists the columns that are read. It refuses a header that does not fit the settings.
func (c Columns) plan(names []string) (picks []pick, _ error) {
	mapping, header := c.mapping(), reading.NewHeader(names, true)
	places, err := mapping.Places(header, func(int) bool { return true })
	for _, name := range names {
		if header.Find(name) == reading.Several {
			return nil, fmt.Errorf("two columns are called %s; rename one", arrowipc.Quote(name))
		}
	}
	if err != nil {
		return nil, err
	}
	targets, reserved := make([][]string, len(names)), map[string]bool{}
	for _, role := range mapping.Roles() {
		reserved[role.Name] = true
		if from, found := places[role.Name]; found {
			targets[from] = append(targets[from], role.Name)
		} else if role.Source != "" && !c.inFolders(role.Source) {
			return nil, fmt.Errorf("source.columns.%s is %q, but the columns are %s", role.Name, role.Source, quoteSome(names))
		}
	}
	for _, name := range slices.Concat(c.Names, c.Text) {
		if from := header.Find(name); from >= 0 && !reserved[name] && !slices.Contains(targets[from], name) {
			targets[from] = append(targets[from], name)
		}
	}
	for _, name := range c.Use {
		if from := header.Find(name); from >= 0 && !reserved[name] && targets[from] == nil {
			targets[from] = []string{name}
		}
	}
	for from, name := range names {
		if targets[from] == nil && name != "" && !reserved[name] && mapping.Uses(name) {
			picks = append(picks, pick{name, from})
		}
		for _, target := range targets[from] {
			picks = append(picks, pick{target, from})
		}
	}
	if len(picks) == 0 && len(c.Use) > 0 {
		return nil, fmt.Errorf("source.columns.use keeps none of the columns %s", quoteSome(names))
	}
	return picks, nil
}

// known gives the folded names that mark a row as the header.
func (c Columns) known() map[string]bool {
	names := map[string]bool{}
	for _, role := range c.mapping().Roles() {
		names[spelling.Fold(role.Name)], names[spelling.Fold(role.Source)] = true, true
	}
	for _, name := range slices.Concat(c.Names, c.Text, c.Use) {
		names[spelling.Fold(name)] = true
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
