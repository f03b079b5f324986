package helper

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/masking"
)

// batch is a request that keeps the rules which need no history.
type batch struct {
	round   int64
	digest  masking.Digest
	reports []masking.Report
	seeds   []masking.Seed
	groups  []*group
	// start, unless nil, is minus the batch's correlated noise. The masks are added to it.
	start []byte
}

// group is a batch's reports of one round.
type group struct {
	round  int64
	model  masking.Digest
	hashes []masking.Digest
}

func refuse(reason masking.Reason, format string, args ...any) *masking.Refusal {
	return &masking.Refusal{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

// checkSeals says which reports may join a batch. It records nothing.
func (s *Service) checkSeals(request *masking.Request) masking.Opened {
	opened := masking.Opened{Problems: make([]string, len(request.Reports)), Newest: s.history.newest.Load()}
	for i, report := range request.Reports {
		if _, err := s.task.Open(report, s.key); err != nil {
			opened.Problems[i] = err.Error()
			s.metrics.badSeals.Inc()
		} else {
			opened.Problems[i] = s.history.problemOf(report)
		}
	}
	return opened
}

// answer gives the sum of a batch's masks, less any noise. That is a function of the batch and
// the folder, so a repeat gets the same bytes although no answer is stored.
func (s *Service) answer(ctx context.Context, request *masking.Request) ([]byte, error) {
	b, err := s.openBatch(request)
	if err != nil {
		return nil, err
	}
	isRepeat, err := s.history.record(b)
	if err != nil {
		return nil, err
	}
	s.metrics.countBatch(b, isRepeat)
	s.logger.Info("answering a batch", "round", b.round, "reports", len(b.reports), "repeat", isRepeat)
	sum := s.task.NewVector()
	copy(sum.Data, b.start)
	for _, seed := range b.seeds {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		sum.AddMask(seed)
	}
	if s.task.Privacy != nil && b.start == nil {
		if err := s.subtractNoise(sum, b); err != nil {
			return nil, err
		}
	}
	return sum.Data, nil
}

// subtractNoise leaves out the weight and the zeros, which are the same for every device of a
// private task. A device keeps its elements within Bound steps, so that is the sensitivity.
func (s *Service) subtractNoise(sum masking.Vector, b *batch) error {
	noise, err := s.noise.For(b.digest[:]).WholeNoise(privacyOf(s.task.Task), s.task.Bound())
	if err != nil {
		return err
	}
	for i := range s.task.Elements() {
		sum.Set(i, sum.At(i)-noise())
	}
	return nil
}

func (s *Service) openBatch(request *masking.Request) (*batch, error) {
	if err := checkMembers(s.task.Task, request); err != nil {
		return nil, err
	}
	b := &batch{round: request.Round, digest: request.Batch(), reports: request.Reports}
	for i, report := range b.reports {
		seed, err := s.task.Open(report, s.key)
		if err != nil {
			return nil, refuse(masking.BadSeal, "report %d: %v", i, err)
		}
		b.seeds = append(b.seeds, seed)
	}
	var err error
	b.groups, err = groupByRound(b.reports)
	return b, err
}

func checkMembers(task *masking.Task, request *masking.Request) error {
	if request.Round < 1 {
		return refuse(masking.Malformed, "a batch's round must be 1 or more, not %d", request.Round)
	}
	if size := len(request.Reports); size < task.MinBatch || size > task.MaxBatch {
		return refuse(masking.BatchSize, "a batch must have %d to %d reports, not %d", task.MinBatch, task.MaxBatch, size)
	}
	clients := make(map[string]bool, len(request.Reports))
	oldest := request.Round - task.MaxStaleness
	for i, report := range request.Reports {
		if clients[string(report.Client)] {
			return refuse(masking.SameClient, "report %d has the client of an earlier one", i)
		}
		clients[string(report.Client)] = true
		if report.Round < oldest || report.Round > request.Round {
			return refuse(masking.OutOfRound, "report %d is of round %d, and this batch takes rounds %d to %d", i, report.Round, max(oldest, 1), request.Round)
		}
	}
	return nil
}

// groupByRound is given reports that open.
func groupByRound(reports []masking.Report) (groups []*group, err error) {
	byRound := map[int64]*group{}
	for i, report := range reports {
		g := byRound[report.Round]
		if g == nil {
			g = &group{round: report.Round, model: report.Model()}
			byRound[report.Round] = g
			groups = append(groups, g)
		}
		if report.Model() != g.model {
			return nil, refuse(masking.MixedModels, "report %d was trained on another model than others of round %d", i, report.Round)
		}
		g.hashes = append(g.hashes, report.Hash())
	}
	// The store takes quadratic time over many keys that are out of order.
	for _, g := range groups {
		slices.SortFunc(g.hashes, func(a, b masking.Digest) int { return bytes.Compare(a[:], b[:]) })
	}
	return groups, nil
}
