package cut

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Most windows of a sparse history have one device's rows alone. They must not use up
// its share while they wait for the backlog to be read.
func TestASparseBacklogIsReleasedWholeAndInOrder(t *testing.T) {
	const windows = 2*maxAlone + 3000
	s := &scenario{t: t}
	s.play("rounds mode=window window=1s idle=1m")
	s.play("wait 24h")
	var want []string
	for i := range windows {
		rows, clients := fmt.Sprintf("%c at=%ds", 'a'+i%2, i), string(rune('a'+i%2))
		if i%100 == 99 {
			rows, clients = fmt.Sprintf("a at=%ds, b at=%ds", i, i), "a b"
		}
		s.play("arrive " + rows)
		want = append(want, clients)
	}
	s.play("read")
	s.play("wait 1m")

	var got []string
	for line := range strings.Lines(s.transcript.String()) {
		require.NotContains(t, line, "rejected")
		if _, clients, closes := strings.Cut(strings.TrimSpace(line), ") with "); closes {
			got = append(got, clients)
		}
	}
	assert.Equal(t, want, got)
}

// The ledger does not say that such a window has closed, so a restart opens it again.
func TestARowForADeferredWindowOfAHistoryHasOneFate(t *testing.T) {
	s := &scenario{t: t, busy: true}
	for _, line := range []string{"rounds mode=window window=1s idle=1m", "wait 24h", "send a at=24h", "wait 1m"} {
		s.play(line)
	}
	for i := range deferAlone {
		s.play(fmt.Sprintf("send x at=%ds", i))
	}
	for _, line := range []string{"wait 1m", "send b at=999s", "progress", "restart", "send c at=999s"} {
		s.play(line)
	}
	s.busy = false
	s.play("wait 1m")
	transcript := s.transcript.String()
	assert.Equal(t, 1, strings.Count(transcript, "b counts")+strings.Count(transcript, "b is rejected"))
	assert.Equal(t, 1, strings.Count(transcript, "c counts"))
}

// finiteFlood is a finite input of x's rows in some past windows, and then more records.
func finiteFlood(t *testing.T, rules string, windows int, more ...string) (transcript string, closed []string) {
	s := &scenario{t: t}
	s.play("rounds mode=window window=1s " + rules)
	s.play("wait 24h")
	for i := range windows {
		s.play(fmt.Sprintf("arrive x at=%ds", i))
	}
	for _, record := range more {
		s.play("arrive " + record)
	}
	s.play("end")
	for line := range strings.Lines(s.transcript.String()) {
		if _, clients, closes := strings.Cut(strings.TrimSpace(line), ") with "); closes {
			closed = append(closed, clients)
		}
	}
	return s.transcript.String(), closed
}

func TestAFloodOfWindowsComesLastInAFiniteInput(t *testing.T) {
	_, closed := finiteFlood(t, "", maxAlone, "a at=20h, b at=20h", "a at=21h")
	require.Len(t, closed, maxAlone+2)
	assert.Equal(t, []string{"a b", "a", "x"}, closed[:3])

	_, closed = finiteFlood(t, "", maxAlone-1, "a at=20h, b at=20h")
	assert.Equal(t, "a b", closed[maxAlone-1], "a shorter history keeps its order")
}

func TestDeferredWindowsCostAFiniteInputNoRow(t *testing.T) {
	// With half of max_waiting open, these close the first windows of x before the end.
	more := []string{"a at=20h, b at=20h", "a at=21h, b at=21h, x at=21h"}
	for i := range 10 {
		more = append(more, fmt.Sprintf("x at=22h%ds", i))
	}
	transcript, closed := finiteFlood(t, fmt.Sprint("max_waiting=", 2*(maxAlone+2)), maxAlone, more...)
	assert.Zero(t, strings.Count(transcript, "rejected"))
	require.Len(t, closed, maxAlone+12)
	assert.Less(t, strings.Index(transcript, "a counts"), strings.Index(transcript, "x counts"))
}
