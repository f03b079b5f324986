package history

import (
	"log/slog"
	"slices"

	"github.com/fedstreamer/streamer/executor"
)

// Absences warns of the columns that queries read and that no row of any round so far has
// had. It does so after the first round, the tenth, the hundredth and so on.
type Absences struct {
	columns        []executor.AbsentColumn
	rounds, warnAt int
}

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
	if a.rounds < a.warnAt {
		return
	}
	a.warnAt = 10 * a.rounds
	for _, column := range a.columns {
		logger.Warn("no row has had a column that a query reads, so it is null",
			"query", column.Query, "column", column.Name, "nearest", column.Nearest, "windows", a.rounds)
	}
}
