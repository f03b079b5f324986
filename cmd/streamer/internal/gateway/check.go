package gateway

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/executor"
	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/reading"
	"github.com/fedstreamer/streamer/internal/format/recordschema"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// checkBudget is shared by the checks in progress. One that needs more runs alone.
	checkBudget = 256 << 20
	minCheck    = checkBudget / 4
	// expansion is what a byte may take once dequantized, and itself. A byte of 4-bit codes takes more,
	// but an executor.Checker keeps no more of those on the heap than minCheck, and spools the rest.
	expansion = 5
)

// checker refuses at once what the pipeline would reject in any round.
type checker struct {
	rule    executor.Rule
	reading reading.Settings
	// form is nil if the variables are not known in advance.
	form    executor.Form
	tabular bool
	ignores func(variable string) bool
	cache   *releaseCache
	memory  *semaphore.Weighted
}

func newChecker(intake *config.Intake, model schemas.Model, cache *releaseCache) (*checker, error) {
	rule := intake.Rule
	c := &checker{rule: rule, reading: intake.Columns.Reading(rule), ignores: intake.Ignores, cache: cache, memory: semaphore.NewWeighted(checkBudget)}
	c.reading.Private = privacy.Of(rule) != nil
	state, err := rule.Start(model)
	if err != nil {
		return nil, err
	}
	form, err := rule.Form(state, 1)
	if err != nil {
		return nil, err
	}
	_, c.tabular = form.(executor.Tabular)
	if c.tabular || model != nil {
		c.form = form
	}
	return c, nil
}

// findings are what publishing needs to know of a sound body.
type findings struct {
	// key is the client, or that of the first row if none was given.
	key string
	// round is that of the first row.
	round int64
	// unnamed lists the rows whose retry the pipeline could not tell from a new update.
	unnamed []int32
	// hasIDs is set if the body has a column for update_id all the same.
	hasIDs bool
}

// check reads every row. If the call has a client, all must be that client's.
func (c *checker) check(call *call, data []byte, limit int64) (found findings, err error) {
	expanded := arrowipc.DeclaredExpansion(data)
	if expanded > limit {
		return found, tooLarge("the body decompresses to %d bytes, and the limit is %d", expanded, limit)
	}
	needed := min(max(expansion*(expanded+int64(len(data))), minCheck), checkBudget)
	err = withSemaphore(call.ctx(), call.share.checking, 1, func() error {
		return withSemaphore(call.ctx(), c.memory, needed, func() error {
			found, err = c.checkRows(data, call.client)
			return err
		})
	})
	return found, err
}

func (c *checker) checkRows(data []byte, client string) (findings, error) {
	found := findings{key: client}
	if _, framed := recordschema.ID(data); framed {
		// With a registry, the pipeline would read other rows in it than are checked here.
		return found, schemas.Reject(schemas.ReasonMalformed, "the body starts as a Schema Registry's frame does, and the gateway takes only Arrow and JSON")
	}
	decoder := schemas.NewDecoderFor(c.reading)
	decoder.SetTimestamp(time.Now().UnixMilli())
	decoder.SetTabular(c.tabular)
	checkUpdate := c.checkUnknown
	if c.form != nil {
		checkUpdate = executor.NewChecker(c.form).Check
	}
	rows, err := decoder.Decode([]byte(client), data)
	if err != nil {
		return found, err
	}
	var update schemas.Update
	for row := range rows {
		err := decoder.Row(row, &update)
		if client != "" && len(update.ClientID) > 0 && string(update.ClientID) != client {
			return found, forbidden("row %d names another client than the sender, %q; leave client_id out, or send that", row, client)
		}
		if err == nil {
			err = checkUpdate(&update)
		}
		if rejection, is := errors.AsType[*schemas.Rejection](err); is && rows > 1 {
			return found, schemas.Reject(rejection.Reason, "row %d: %s", row, rejection.Detail)
		} else if err != nil {
			return found, err
		}
		if row == 0 {
			found.key, found.round = string(update.ClientID), update.Round
		}
		if len(update.UpdateID) == 0 && (update.Round == 0 || c.tabular) {
			found.unnamed = append(found.unnamed, int32(row))
		}
		decoder.Recycle()
	}
	found.hasIDs = decoder.HasUpdateIDs()
	return found, nil
}

// checkUnknown serves a pipeline whose first update defines the model. A release
// may be filtered, so only the variables that it has are compared.
func (c *checker) checkUnknown(update *schemas.Update) error {
	specs, err := c.rule.Infer(update)
	if err != nil {
		return err
	}
	released := c.cache.current().shapes
	for _, spec := range specs {
		column, sent := slices.BinarySearch(update.Columns.Variables, spec.Name)
		if !sent || update.Variables[column].Null || c.ignores(spec.Name) {
			continue
		}
		variable := update.Variables[column]
		shape, known := released[spec.Name]
		fits := slices.Equal(variable.Shape, shape) || (variable.Flat && variable.Len() == schemas.Tensor{Shape: shape}.Len())
		if known && !fits {
			return schemas.Reject(schemas.ReasonSchema, "variable %.200q has shape %.200s, but the model's has shape %v", spec.Name, fmt.Sprint(variable.Shape), shape)
		}
		if !kernels.Finite(variable.DType, variable.Data) {
			return schemas.Reject(schemas.ReasonNonFinite, "variable %.200q holds NaN or infinity", spec.Name)
		}
	}
	return nil
}
