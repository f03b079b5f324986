package fleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/pipeline/internal/catalog"
	"github.com/fedstreamer/streamer/pipeline/internal/ledger"
	"github.com/fedstreamer/streamer/pipeline/internal/setup"
	"github.com/fedstreamer/streamer/pipeline/rounds"
	"github.com/fedstreamer/streamer/pipeline/store"
	"github.com/fedstreamer/streamer/schemas"
)

// briefing is a round as workers know it.
type briefing struct {
	stage   Stage
	rounds  rounds.Settings
	form    executor.Form
	reading reading.Settings
	// schemas is nil if records have none.
	schemas *catalog.Table
	// maxExpansion is that of fold.Limits.
	maxExpansion int
	// summarizers holds *summarizer. A check depends only on the settings and
	// the schema, so they pass from round to round within a term.
	summarizers *sync.Pool
}

// errOutdated marks an order of a round or a term that is over.
var errOutdated = errors.New("outdated order")

var errFound = errors.New("found")

// briefWithin ends the search for a brief that retention has removed.
const briefWithin = 2 * time.Minute

// briefing gives a stage's round, or if anyRound any one of its term.
func (a *assignment) briefing(ctx context.Context, stage Stage, anyRound bool) (*briefing, error) {
	a.briefingTurn <- struct{}{}
	defer func() { <-a.briefingTurn }()
	old := a.briefed
	switch {
	case old == nil:
	case old.stage == stage || (anyRound && old.stage.sameTerm(stage)):
		return old, nil
	case stage.before(old.stage):
		return nil, errOutdated
	}
	brief, err := a.findBrief(ctx, stage, anyRound)
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(brief.Settings.Columns, setup.JSON(a.env.Columns)) {
		return nil, remappedError(brief.Settings.Columns)
	}
	b := &briefing{stage: brief.Stage, maxExpansion: brief.Settings.MaxExpansion}
	if b.rounds, err = (&ledger.Entry{Round: stage.Round, Rounds: brief.Settings.Rounds}).Settings(); err != nil {
		return nil, err
	}
	if err := a.learnRule(b, brief); err != nil {
		return nil, fmt.Errorf("round %d's brief: %w", stage.Round, err)
	}
	executor.Arithmetic{Version: brief.Settings.Arithmetic, Goal: b.rounds.Goal}.Apply(b.form)
	b.summarizers = new(sync.Pool)
	if old != nil && old.stage.sameTerm(stage) {
		b.summarizers = old.summarizers
	}
	a.briefed = b
	return b, nil
}

func (a *assignment) findBrief(ctx context.Context, stage Stage, anyRound bool) (brief message, err error) {
	search, cancel := context.WithTimeout(ctx, briefWithin)
	defer cancel()
	err = a.env.Retrier.WhileUnavailable(search, "read briefs", func() error {
		return a.link.Follow(search, store.Briefs, stage.BriefAt, func(data []byte) error {
			// The form keeps the brief's tensors.
			messages, err := readBundle(bytes.Clone(data))
			if err != nil || len(messages) != 1 {
				return nil
			}
			brief = messages[0]
			switch {
			case brief.Settings != nil && (brief.Stage == stage || (anyRound && brief.Stage.sameTerm(stage))):
				return errFound
			case stage.before(brief.Stage):
				return errOutdated
			default:
				return nil
			}
		})
	})
	switch {
	case errors.Is(err, errFound):
		return brief, nil
	case search.Err() != nil && ctx.Err() == nil:
		// A pause or an outage does this too. The order will be repeated.
		a.env.Logger.Warn("cannot find a round's brief; if this goes on, restart the coordinator, which sends it again", "round", stage.Round)
		return brief, errOutdated
	default:
		return brief, err
	}
}

// learnRule fills in what follows from a brief's rule.
func (a *assignment) learnRule(b *briefing, brief message) error {
	if brief.Settings.Arithmetic != executor.ArithmeticVersion {
		return fmt.Errorf("the coordinator has arithmetic version %d and this worker %d: run one release on both",
			brief.Settings.Arithmetic, executor.ArithmeticVersion)
	}
	if brief.Settings.Reading != reading.Version {
		return fmt.Errorf("the coordinator reads rows by version %d and this worker by %d: run one release on both", brief.Settings.Reading, reading.Version)
	}
	rule, err := a.env.Rule.WithSettings(brief.Settings.Rule)
	if err != nil {
		return err
	}
	divisible, err := Divisible(rule)
	if err != nil {
		return err
	}
	b.reading = a.env.ReadingFor(rule)
	if brief.Settings.Schemas {
		b.schemas, b.reading.Formats = a.schemas.Table, []cell.Format{a.schemas.Table}
	}
	b.form, err = divisible.BriefedForm(brief.body, brief.Stage.Round)
	return err
}

// Divisible refuses a rule whose rounds cannot be folded in parts.
func Divisible(rule executor.Rule) (executor.Divisible, error) {
	divisible, ok := rule.(executor.Divisible)
	if !ok {
		return nil, errors.New("this rule cannot be folded on workers")
	}
	return divisible, divisible.CheckDivisible()
}

// summarize lends out a summarizer of a stage's term.
func (a *assignment) summarize(ctx context.Context, stage Stage, use func(*summarizer) ([]byte, error)) ([]byte, error) {
	b, err := a.briefing(ctx, stage, true)
	if err != nil {
		return nil, err
	}
	free, _ := b.summarizers.Get().(*summarizer)
	if free == nil {
		free = &summarizer{decoder: schemas.NewDecoderFor(b.reading), checker: executor.NewChecker(b.form), ignored: a.env.NoteIgnored, schemas: b.schemas}
		_, tabular := b.form.(executor.Tabular)
		free.decoder.SetTabular(tabular)
		free.decoder.SetMaxExpansion(b.maxExpansion)
	}
	defer b.summarizers.Put(free)
	return use(free)
}
