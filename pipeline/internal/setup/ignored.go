package setup

import (
	"fmt"
	"sync/atomic"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
)

// warnings holds which warnings a process has given, for those that it gives once.
type warnings struct{ ignoredColumns atomic.Bool }

// NoteIgnored warns of the first update that has columns which are not numbers.
func (e *Env) NoteIgnored(columns []string) {
	if len(columns) > 0 && !e.warned.ignoredColumns.Swap(true) {
		e.Logger.Warn("ignoring columns that are not numbers", "columns", ledger.DetailText(fmt.Sprint(columns)))
	}
}
