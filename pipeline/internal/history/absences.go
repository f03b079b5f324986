package history

import (
	"log/slog"
	"slices"
	"strings"

	"github.com/fedstreamer/streamer/executor"
)

// Absences warns of the columns, keys and metrics that the settings name and that no row of any round
// so far has had. It does so after the first round, the tenth, the hundredth and so on.
type Absences struct {
	columns        []executor.AbsentColumn
	unseen         []string
	rounds, warnAt int
}

// maxUnseenShown keeps a long list of keys from filling the log.
const maxUnseenShown = 5

// Note takes each round's result.
func (a *Absences) Note(logger *slog.Logger, result executor.Result) {
	if clients, _ := result.Stats["clients"].(int64); clients == 0 && len(result.Absent) == 0 {
		return
	}
	a.rounds++
	a.columns = slices.DeleteFunc(slices.Clone(result.Absent), func(column executor.AbsentColumn) bool {
		wasAbsent := slices.ContainsFunc(a.columns, func(earlier executor.AbsentColumn) bool { return earlier.Name == column.Name })
		return a.rounds > 1 && !wasAbsent
	})
	earlier := map[string]bool{}
	for _, name := range a.unseen {
		earlier[name] = true
	}
	a.unseen = slices.DeleteFunc(slices.Clone(result.Unseen), func(name string) bool { return a.rounds > 1 && !earlier[name] })
	if a.rounds < a.warnAt {
		return
	}
	a.warnAt = 10 * a.rounds
	if len(a.unseen) > 0 {
		logger.Warn("no device has sent these, so their results are only noise; check their spelling",
			"count", len(a.unseen), "first", strings.Join(a.unseen[:min(len(a.unseen), maxUnseenShown)], ", "), "rounds", a.rounds)
	}
	for _, column := range a.columns {
		logger.Warn("no row has had a column that a query reads, so it is null",
			"query", column.Query, "column", column.Name, "nearest", column.Nearest, "windows", a.rounds)
	}
}
