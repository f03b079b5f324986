package helper

import (
	"crypto/ed25519"
	"math"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/masking"
)

func TestTheAnswerUnmasksTheSum(t *testing.T) {
	for name, change := range map[string]func(*leader){
		"32 bits":  func(*leader) {},
		"64 bits":  func(l *leader) { l.task.RingBits, l.task.StepExponent = 64, -31 },
		"enrolled": enrolled,
	} {
		t.Run(name, func(t *testing.T) {
			l := newLeader(t, change)
			reports := slices.Concat(l.reports(1, "ab"), l.reports(3, "cde"))
			assert.Equal(t, []float64{1.25, 0, 0, 0}, l.unmask(reports, l.answered(3, reports)))
		})
	}
}

func TestABatchThatBreaksARuleIsRefusedAndSpendsNothing(t *testing.T) {
	l := newLeader(t)
	good := l.reports(4, "abc")
	with := func(extra ...masking.Report) []masking.Report { return slices.Concat(good, extra) }
	renamed, redated, cut := l.reports(4, "d")[0], l.reports(1, "d")[0], l.reports(4, "d")[0]
	renamed.Client = masking.Bytes("e")
	redated.Round = 4
	cut.Sealed = cut.Sealed[:5]

	l.refused(masking.BatchSize, 4, nil)
	l.refused(masking.BatchSize, 4, good[:2])
	l.refused(masking.BatchSize, 4, with(l.reports(4, "def")...))
	l.refused(masking.SameClient, 4, with(good[0]))
	l.refused(masking.SameClient, 4, with(l.reports(3, "a")...))
	l.refused(masking.OutOfRound, 4, with(l.reports(1, "d")...))
	l.refused(masking.OutOfRound, 4, with(l.reports(5, "d")...))
	l.refused(masking.MixedModels, 4, with(l.report("d", 4, masking.Digest{1})))
	l.refused(masking.BadSeal, 4, with(renamed))
	l.refused(masking.BadSeal, 4, with(redated))
	l.refused(masking.BadSeal, 4, with(cut))
	l.refused(masking.Malformed, math.MinInt64, good)
	l.answered(4, good)
}

func TestAReportCountsInOneBatch(t *testing.T) {
	l := newLeader(t)
	first := l.reports(1, "abc")
	l.answered(1, first)
	for round := int64(2); round <= 3; round++ {
		fresh := l.reports(round, "def")
		l.refused(masking.ReportReused, round, slices.Concat(fresh, first[:1]))
		l.restart()
		l.refused(masking.ReportReused, round, first)
		l.answered(round, fresh)
	}
	// The reports are forgotten now, and no open round takes them.
	l.refused(masking.OutOfRound, 4, first)
	l.refused(masking.RoundClosed, 3, first)
}

func TestARoundHasOneModelAcrossBatches(t *testing.T) {
	l := newLeader(t)
	l.answered(1, l.reports(1, "abc"))
	l.restart()
	l.refused(masking.MixedModels, 3, append(l.reports(3, "ab"), l.report("d", 1, masking.Digest{1})))
	l.answered(3, append(l.reports(1, "de"), l.report("a", 3, masking.Digest{1})))
}

func TestARoundHasOneBatch(t *testing.T) {
	l := newLeader(t)
	reports := l.reports(2, "abcd")
	answer := l.answered(2, reports)
	l.refused(masking.RoundClosed, 2, reports[:3])
	l.refused(masking.RoundClosed, 2, l.reports(2, "xyz"))
	l.refused(masking.RoundClosed, 1, l.reports(1, "xyz"))

	l.answered(2+repeatRounds, l.reports(2+repeatRounds, "abc"))
	l.restart()
	slices.Reverse(reports)
	assert.Equal(t, answer, l.answered(2, reports))

	l.answered(3+repeatRounds, l.reports(3+repeatRounds, "abc"))
	l.refused(masking.RoundClosed, 2, reports)
}

func TestOneOfConcurrentBatchesWins(t *testing.T) {
	l := newLeader(t)
	for round := int64(1); round <= 10; round++ {
		reports := l.reports(round, "abcd")
		// Each of four batches is sent twice.
		responses := make([]*httptest.ResponseRecorder, 2*len(reports))
		var senders sync.WaitGroup
		for i := range responses {
			request := l.newPost(masking.BatchRoute, l.request(round, slices.Delete(slices.Clone(reports), i/2, i/2+1)))
			senders.Go(func() { responses[i] = l.serve(request) })
		}
		senders.Wait()
		winners := slices.DeleteFunc(responses, func(r *httptest.ResponseRecorder) bool { return l.reason(r) == masking.RoundClosed })
		require.Len(t, winners, 2)
		assert.Empty(t, l.reason(winners[0]))
		assert.Equal(t, winners[0].Body.Bytes(), winners[1].Body.Bytes())
	}
}

func TestAChangedTaskIsRefused(t *testing.T) {
	l := newLeader(t)
	pinned := l.task
	laxer := *pinned
	laxer.MinBatch = 2
	l.task = &laxer
	reports := l.reports(1, "abc")
	request := l.request(1, reports)
	request.Answered = 9 // Another task's rounds retire nothing.
	assert.Equal(t, masking.OtherTask, l.reason(l.post(masking.BatchRoute, request)))
	assert.Equal(t, masking.OtherTask, l.reason(l.post(masking.SealsRoute, request)))
	l.task = pinned
	l.refused(masking.BadSeal, 1, reports)

	l.stop()
	_, err := Open(Options{Dir: l.options.Dir, Task: marshal(t, laxer)})
	require.ErrorContains(t, err, "serves another task")
	l.start()
	l.answered(1, l.reports(1, "abc"))
}

func TestEnrolmentKeepsOutInventedDevices(t *testing.T) {
	l := newLeader(t, enrolled)
	victim := l.reports(1, "v")
	// The sealer has taken the real task's hash, and is then given the leader's own authority.
	public, own, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	task := *l.task
	sealer := masking.NewSealer(&task)
	task.EnrolmentKey = masking.Bytes(public)
	reports := slices.Clone(victim)
	for _, client := range []string{"x", "y"} {
		enrolment := masking.Enrol(own, client)
		report, err := sealer.Mask(task.NewVector(), client, 1, masking.Digest{}, &enrolment)
		require.NoError(t, err)
		reports = append(reports, report)
	}
	unenrolled := masking.ErrEnrolment.Error()
	assert.Equal(t, []string{"", unenrolled, unenrolled}, l.seals(reports).Problems)
	l.refused(masking.BadSeal, 1, reports)
	l.answered(1, append(victim, l.reports(1, "ab")...))
}

func BenchmarkBatch(b *testing.B) {
	for name, change := range map[string]func(*leader){
		"plain":   func(*leader) {},
		"private": private(masking.Privacy{NoiseMultiplier: 1, Epsilon: 1e9, Delta: 1e-6}),
	} {
		b.Run(name, func(b *testing.B) {
			l := newLeader(b, elements(100_000), change, func(l *leader) { l.task.MaxBatch = 100 })
			for round := int64(1); b.Loop(); round++ {
				b.StopTimer()
				clear(l.masked)
				var reports []masking.Report
				for client := range 100 {
					reports = append(reports, l.report(strconv.Itoa(client), round, masking.Digest{}))
				}
				b.StartTimer()
				l.answered(round, reports)
			}
		})
	}
}
