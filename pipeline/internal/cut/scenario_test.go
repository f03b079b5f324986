package cut

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unique"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources"
)

var rewrite = flag.Bool("rewrite", false, "write what the cutter does into the scenarios, to be read before it is committed")

// TestScenarios plays the files in testdata. A line that starts with # is a comment,
// an indented one is what the cutter did, and any other is one of these commands:
//
//	rounds goal=2 deadline=30s  starts a pipeline, with keys as in a config
//	send a round=1, b bad       adds a record with these rows, and lets the cutter read
//	arrive a                    adds a record that is not read until the next send or read
//	read                        lets the cutter read
//	wait 30s                    moves the clock, with nothing read
//	refuse a                    adds a check that keeps a client out of later rounds
//	committing, released        say that the last round is on its way to the sinks, or there
//	end                         says that the input ends here
//	progress                    records what has been read, with no round
//	restart amend_for=1h        drops all that no entry has recorded, and may change amend_for
//	lose 1m                     has retention remove the rows of the closed pane from that time
//
// A row may have round=, id=, at= (its time, from the start of the scenario) and
// "bad", which makes the fold refuse it. The first row's on= is the record's partition.
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			script, err := os.ReadFile(path)
			require.NoError(t, err)
			s := &scenario{t: t}
			for line := range strings.Lines(string(script)) {
				if !strings.HasPrefix(line, " ") {
					s.transcript.WriteString(line)
					s.play(strings.TrimSpace(line))
				}
			}
			if *rewrite {
				require.NoError(t, os.WriteFile(path, []byte(s.transcript.String()), 0o644))
			}
			assert.Equal(t, string(script), s.transcript.String())
		})
	}
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

const partitions = 2

// scenario is the cutter's caller, with a log and a clock of its own.
type scenario struct {
	t          *testing.T
	transcript strings.Builder
	rules      rounds.Settings
	book       *Book
	cutter     Cutter
	refused    refusal
	lost       []int64
	now        time.Time
	ended      bool
	committing bool
	busy       bool

	log     [partitions][]scriptedRecord
	records int
	cursors [partitions]ledger.Cursor
	mark    Mark
	marked  [partitions]int64
}

func (s *scenario) play(line string) {
	command, rest, _ := strings.Cut(line, " ")
	switch command {
	case "", "#":
		return
	case "rounds":
		s.rules, s.now, s.ended, s.refused, s.log = s.parseRules(rest), epoch, false, nil, [partitions][]scriptedRecord{}
		s.lost = nil
		s.book = NewBook(&ledger.Entry{Resume: ledger.Resume{Cursors: []ledger.Cursor{{Partition: partition(0)}, {Partition: partition(1)}}}})
		s.restart()
	case "send", "arrive":
		record, on := s.parseRecord(rest)
		s.log[on] = append(s.log[on], record)
	case "wait":
		s.now = s.now.Add(s.duration(rest))
	case "refuse":
		s.refused = append(s.refused, rest)
	case "committing", "released":
		s.committing = command == "committing"
	case "end":
		s.ended = true
	case "lose":
		s.lost = append(s.lost, epoch.Add(s.duration(rest)).UnixMilli())
	case "restart":
		if period, changed := strings.CutPrefix(rest, "amend_for="); changed {
			s.rules.AmendFor = s.duration(period)
		}
		s.restart()
	case "progress":
		require.NoError(s.t, s.book.AddProgress(s.cutter.Progress(slices.Clone(s.cursors[:]))))
	case "read":
	default:
		s.t.Fatalf("unknown command %q", line)
	}
	s.settle(command != "arrive" && command != "wait")
}

func (s *scenario) say(format string, args ...any) {
	fmt.Fprintf(&s.transcript, "    "+format+"\n", args...)
}

func (s *scenario) restart() {
	var err error
	s.book, err = s.book.Save().Open()
	require.NoError(s.t, err)
	s.cutter, err = New(s.rules, s.book, "pipeline", s.now)
	require.NoError(s.t, err)
	s.cursors, s.mark = [partitions]ledger.Cursor(s.book.Cursors()), 0
	s.cutter.Open(Checks{s.refused})
}

// settle follows the steps that Cutter describes, until there is nothing to do.
func (s *scenario) settle(mayRead bool) {
	for {
		s.cutter.Tick(&Tick{Now: s.now, Wall: s.now, Committing: s.committing, Progress: s})
		ready := s.cutter.Ready()
		switch {
		case ready.Closed != "":
			s.commit()
		case ready.Finished:
			s.say("finished")
			return
		case ready.Mark != s.mark && !s.ended:
			s.mark, s.marked = ready.Mark, [partitions]int64{int64(len(s.log[0])), int64(len(s.log[1]))}
		case ready.Waiter != nil:
			at := ready.Waiter.Position()
			s.offer(at, at.Row+1)
			s.cutter.Advance()
		case ready.Recall != nil:
			s.recall(ready.Recall)
			s.cutter.Advance()
		case ready.Span != nil:
			s.offerSpan(ready.Span)
			s.cutter.Advance()
		case !mayRead || !s.offerOldest():
			return
		}
	}
}

func (s *scenario) recall(recall *Recall) {
	recall.Lost = slices.Contains(s.lost, recall.Pane.Start)
	switch {
	case recall.Lost:
		s.say("the rows from %v are gone", sinceEpoch(recall.Pane.Start))
	case recall.Summarize:
		s.say("the rows from %v are read again", sinceEpoch(recall.Pane.Start))
	}
}

func sinceEpoch(t int64) string {
	text := time.UnixMilli(t).Sub(epoch).String()
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(text)
}

func (s *scenario) offerOldest() (found bool) {
	var oldest *ledger.Cursor
	for i := range s.cursors {
		cursor := &s.cursors[i]
		if cursor.Offset < int64(len(s.log[i])) && (oldest == nil || s.recordAt(*cursor).serial < s.recordAt(*oldest).serial) {
			oldest = cursor
		}
	}
	if oldest == nil {
		return false
	}
	rows := len(s.recordAt(*oldest).rows)
	oldest.Row = s.offer(ledger.Position{Partition: unique.Make(oldest.Partition), Offset: oldest.Offset, Row: oldest.Row}, rows)
	if oldest.Row == rows {
		oldest.Offset, oldest.Row = oldest.Offset+1, 0
	}
	return true
}

func (s *scenario) recordAt(at ledger.Cursor) scriptedRecord { return s.log[at.Index][at.Offset] }

func (s *scenario) offerSpan(span *Span) {
	for offset := span.First; offset <= span.Last; offset++ {
		at, end := ledger.Position{Partition: unique.Make(span.Partition), Offset: offset}, len(s.log[span.Partition.Index][offset].rows)
		if offset == span.First {
			at.Row = span.Row
		}
		if offset == span.Last {
			end = span.EndRow
		}
		s.offer(at, end)
	}
}

// offer gives the first row that is left.
func (s *scenario) offer(at ledger.Position, end int) int {
	record := s.log[at.Partition.Value().Index][at.Offset]
	for at.Row < end {
		waiting, row := s.cutter.Status().Waiting, record.rows[at.Row]
		verdict := s.cutter.Judge(&at, end, record)
		switch {
		case verdict.Rows == 0:
			return at.Row
		case verdict.Rejection != nil && verdict.Repeated:
		case verdict.Rejection != nil:
			s.say("%s is rejected: %v", row.ClientID, verdict.Rejection)
		case verdict.Fold && row.bad:
			s.say("%s is refused by the fold", row.ClientID)
		case verdict.Fold && verdict.Discount != 1:
			s.cutter.Count(&at, &verdict)
			s.say("%s counts, times %.3f", row.ClientID, verdict.Discount)
		case verdict.Fold:
			s.cutter.Count(&at, &verdict)
			s.say("%s counts", row.ClientID)
		case s.cutter.Status().Waiting > waiting:
			for _, row := range record.rows[at.Row:][:verdict.Rows] {
				s.say("%s waits", row.ClientID)
			}
		}
		at.Row += verdict.Rows
	}
	return at.Row
}

func (s *scenario) commit() {
	var held []ledger.Pane
	if w, cutsWindows := s.cutter.(*windows); cutsWindows {
		held = slices.Clone(w.carried())
	}
	round := s.cutter.Close(slices.Clone(s.cursors[:]))
	round.Entry.Round = s.book.round + 1
	require.NoError(s.t, s.book.Commit(round.Entry, s.rules, round.Resends))
	s.cutter.Open(Checks{s.refused})
	var clients []string
	for _, admitted := range round.Entry.Admitted {
		for _, run := range admitted.Runs {
			for _, record := range s.log[admitted.Index][run.Offset:][:run.Records] {
				for _, row := range record.rows[run.Row:][:run.Rows] {
					clients = append(clients, string(row.ClientID))
				}
			}
		}
	}
	s.say("round %d closes (%s) with %s", round.Entry.Round, round.Entry.Cause, cmp.Or(strings.Join(clients, " "), "no new rows"))
	if release := round.Entry.Released(); s.rules.Slide != 0 || s.rules.AmendFor != 0 || s.rules.Zone != "" {
		s.sayWindow(release, held)
	}
}

// sayWindow is given the panes that the window takes from earlier rounds.
func (s *scenario) sayWindow(release *ledger.Release, held []ledger.Pane) {
	text := fmt.Sprintf("it gives %s to %s", sinceEpoch(release.Start), sinceEpoch(release.End))
	if release.Revision > 0 {
		text += fmt.Sprint(", revision ", release.Revision)
	}
	for _, pane := range held {
		if pane.Round != 0 {
			text += ", with the pane from " + sinceEpoch(pane.Start)
		}
	}
	s.say("%s", text)
}

func partition(index int) sources.Partition {
	return sources.Partition{Topic: "updates", Index: int32(index)}
}

func (s *scenario) Finite() bool    { return s.ended }
func (s *scenario) Idle() bool      { return !s.busy }
func (s *scenario) Partitions() int { return partitions }

func (s *scenario) AtEnd() bool { return s.ended && allCaughtUp(s, 0) }

func (s *scenario) CaughtUp(i int, mark Mark) (unique.Handle[sources.Partition], bool) {
	if s.ended {
		return unique.Make(partition(i)), s.cursors[i].Offset == int64(len(s.log[i]))
	}
	return unique.Make(partition(i)), mark == s.mark && s.cursors[i].Offset >= s.marked[i]
}

// refusal is a Check that keeps some clients out.
type refusal []string

func (r refusal) Count(*schemas.Update) {}

func (r refusal) Allow(_ *ledger.Position, u *schemas.Update, ahead bool) error {
	if !ahead && slices.Contains(r, string(u.ClientID)) {
		return schemas.Reject("refused", "a check keeps it out")
	}
	return nil
}

// scriptedRecord implements Rows.
type scriptedRecord struct {
	rows    []scriptedRow
	serial  int
	arrival Arrival
}

type scriptedRow struct {
	schemas.Update
	bad bool
}

func (r scriptedRecord) Row(i int) (*schemas.Update, error) { return &r.rows[i].Update, nil }
func (r scriptedRecord) MaxRun(int) int                     { return 1 }
func (r scriptedRecord) Run(int, int) int                   { return 1 }
func (r scriptedRecord) Arrival() Arrival                   { return r.arrival }
func (r scriptedRecord) HasUpdateIDs() bool                 { return true }

func (r scriptedRecord) Times(first, end int) (times []int64) {
	for _, row := range r.rows[first:end] {
		times = append(times, row.Time.UnixMilli())
	}
	return times
}

func keyValues(words []string) map[string]string {
	values := map[string]string{}
	for _, word := range words {
		key, value, _ := strings.Cut(word, "=")
		values[key] = value
	}
	return values
}

func (s *scenario) number(text string) int64 {
	n, err := strconv.ParseInt(cmp.Or(text, "0"), 10, 64)
	require.NoError(s.t, err)
	return n
}

func (s *scenario) duration(text string) time.Duration {
	d, err := time.ParseDuration(cmp.Or(text, "0"))
	require.NoError(s.t, err)
	return d
}

func (s *scenario) parseRules(text string) rounds.Settings {
	v := keyValues(strings.Fields(text))
	rules := rounds.Settings{
		Mode: v["mode"], Goal: int(s.number(v["goal"])), Min: int(s.number(v["min"])), Deadline: s.duration(v["deadline"]),
		OnShortfall: v["on_shortfall"], MaxAhead: s.number(v["max_ahead"]), MaxWaiting: int(s.number(v["max_waiting"])),
		RememberIDs: s.number(v["remember_ids"]), MaxStaleness: s.number(v["max_staleness"]),
		Window: s.duration(v["window"]), Grace: s.duration(v["grace"]), Idle: s.duration(v["idle"]),
		Slide: s.duration(v["slide"]), AmendFor: s.duration(v["amend_for"]), Zone: v["zone"],
	}
	require.NoError(s.t, rules.Check())
	return rules.WithDefaults()
}

func (s *scenario) parseRecord(text string) (record scriptedRecord, on int64) {
	s.records++
	record.serial, record.arrival = s.records, Arrival{Time: s.now.UnixMilli(), ByBroker: true}
	for row := range strings.SplitSeq(text, ",") {
		words := strings.Fields(row)
		v := keyValues(words[1:])
		_, bad := v["bad"]
		update := schemas.Update{ClientID: []byte(words[0]), UpdateID: []byte(v["id"]), Round: s.number(v["round"]), Time: epoch.Add(s.duration(v["at"]))}
		record.rows, on = append(record.rows, scriptedRow{update, bad}), cmp.Or(on, s.number(v["on"]))
	}
	return record, on
}
