package analytics

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/schemas"
)

// Rule runs queries. Each of its rounds must hold the rows of one window.
type Rule struct {
	plan     *plan
	settings []byte
	batches  sync.Pool
	// inFirstArithmetic gives the rule for rounds that were recorded with that version.
	inFirstArithmetic func() *Rule
}

var (
	_ executor.Divisible = (*Rule)(nil)
	_ privacy.Rule       = (*Rule)(nil)
)

// New checks the settings. An impossible one is a *schemas.SettingError.
func New(settings Settings) (*Rule, error) { return newRule(settings, edition{}) }

func newRule(settings Settings, of edition) (*Rule, error) {
	settings = settings.withDefaults()
	if settings.Privacy != nil {
		if err := settings.Privacy.Check(); err != nil {
			return nil, err
		}
		if settings.Privacy.Laplace && of.firstArithmetic {
			return nil, errors.New("the first arithmetic has only Gaussian noise")
		}
		if settings.Privacy.SelectionDelta == 0 && slices.ContainsFunc(settings.Queries, Query.selects) {
			settings.Privacy = new(settings.Privacy.WithSelection())
		}
	}
	p, err := newPlan(settings, of)
	if err != nil {
		return nil, err
	}
	r := &Rule{plan: p, batches: sync.Pool{New: func() any { return p.newBatch() }}}
	r.inFirstArithmetic = sync.OnceValue(func() *Rule {
		first, err := newRule(settings, edition{firstSyntax: of.firstSyntax, firstArithmetic: true})
		if err != nil {
			// This is a trial of what that version did not have, so there are no bits to repeat.
			return r
		}
		return first
	})
	r.settings, err = json.Marshal(recordOf(settings, of))
	return r, err
}

// Window is the length of the windows that the rule expects.
func (r *Rule) Window() time.Duration { return r.plan.Window }

// Privacy implements privacy.Rule.
func (r *Rule) Privacy() *privacy.Settings { return r.plan.Privacy }

// Settings implements executor.Rule.
func (r *Rule) Settings() []byte { return r.settings }

var errNotAnalytics = errors.New("the pipeline has trained a model, and cannot go on with queries: start afresh under another name")

// WithSettings implements executor.Rule.
func (r *Rule) WithSettings(recorded []byte) (executor.Rule, error) {
	var settings record
	if err := json.Unmarshal(recorded, &settings); err != nil {
		return nil, fmt.Errorf("the recorded queries: %w", err)
	}
	if settings.Queries == nil {
		return nil, errNotAnalytics
	}
	if settings.Syntax > syntaxVersion {
		return nil, fmt.Errorf("the recorded queries have syntax %d and this Streamer reads up to %d: upgrade Streamer", settings.Syntax, syntaxVersion)
	}
	return newRule(settings.Settings, edition{firstSyntax: settings.Syntax == 0})
}

// Infer gives no variables, since there is no model.
func (r *Rule) Infer(*schemas.Update) ([]schemas.Spec, error) { return nil, nil }

// Start takes only an empty model.
func (r *Rule) Start(model schemas.Model) (executor.State, error) {
	if len(model) > 0 {
		return nil, errors.New("queries have no model")
	}
	return state{}, nil
}

// Restore takes the state of any queries, since windows share nothing.
func (r *Rule) Restore(saved any) (executor.State, error) {
	if tree, _ := saved.(map[string]any); tree["analytics"] != stateVersion {
		return nil, errNotAnalytics
	}
	return state{}, nil
}

// MarkKeys sets Key in the columns of group_by, in results of these queries that were stored and read back.
func (f *form) MarkKeys(metrics map[string]any) {
	for _, q := range f.plan.queries {
		table, _ := metrics[q.Name].(schemas.Table)
		for i, column := range table.Columns {
			table.Columns[i].Key = slices.Contains(q.keyNames, column.Name)
		}
	}
}

// Form implements executor.Rule.
func (r *Rule) Form(executor.State, int64) (executor.Form, error) { return &form{Rule: r}, nil }

// CheckDivisible implements executor.Divisible. All queries can run on workers.
func (r *Rule) CheckDivisible() error { return nil }

// Brief implements executor.Divisible.
func (r *Rule) Brief(executor.State) any { return state{}.Save() }

// BriefedForm implements executor.Divisible.
func (r *Rule) BriefedForm(any, int64) (executor.Form, error) { return &form{Rule: r}, nil }

const stateVersion = int64(1)

type state struct{}

func (state) Specs() []schemas.Spec { return nil }
func (state) Model() map[string]any { return map[string]any{} }
func (state) Save() any             { return map[string]any{"analytics": stateVersion} }

// Columns names what the queries read as numbers, and what they read as text. That
// includes each name that a word such as a/b may stand for.
func (r *Rule) Columns() (numbers, texts []string) { return r.plan.columns() }
