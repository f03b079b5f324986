package catalog

import (
	"context"
	"errors"

	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/registry"
)

// Impatient gives a registry for a tool that must answer now. An outage becomes what
// onOutage makes of its message, and is not waited out. A nil registry stays nil.
func Impatient(r registry.Registry, onOutage func(message string) error) registry.Registry {
	if r == nil {
		return nil
	}
	return impatient{r, onOutage}
}

type impatient struct {
	registry registry.Registry
	onOutage func(message string) error
}

func (i impatient) Schema(ctx context.Context, topic string, id int32) (registry.Schema, error) {
	schema, err := i.registry.Schema(ctx, topic, id)
	if errors.Is(err, sources.ErrUnavailable) {
		err = i.onOutage(err.Error())
	}
	return schema, err
}

func (i impatient) IDs(ctx context.Context, topic string) ([]int32, error) {
	ids, err := i.registry.IDs(ctx, topic)
	if !errors.Is(err, sources.ErrUnavailable) {
		return ids, err
	}
	if err = i.onOutage(err.Error()); errors.Is(err, registry.ErrUnknown) {
		return nil, nil
	}
	return nil, err
}
