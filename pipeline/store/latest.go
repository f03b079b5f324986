package store

import (
	"context"
	"errors"
	"log/slog"
	"slices"
)

// LoadLatest loads the highest sound version, and gives (nil, 0, nil) if none
// is stored. It passes over damaged versions with a warning on the default
// logger, and fails with ErrProgramStateDamaged if there are no others.
func LoadLatest(ctx context.Context, manager ProgramStateManager) (state any, version int64, err error) {
	versions, err := manager.Versions(ctx)
	if err != nil {
		return nil, 0, err
	}
	var damage []error
	for _, version := range slices.Backward(versions) {
		state, err := manager.Load(ctx, version)
		switch {
		case err == nil:
			return state, version, nil
		case errors.Is(err, ErrProgramStateDamaged):
			slog.WarnContext(ctx, "passing over a damaged checkpoint", "version", version, "cause", err)
			damage = append(damage, err)
		case !errors.Is(err, ErrProgramStateNotFound):
			return nil, 0, err
		}
	}
	return nil, 0, errors.Join(damage...)
}
