package pipeline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/valuecodec"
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

// decodeState reads a stored state, which keeps data. Errors name the place.
func decodeState(data []byte, place string) (any, error) {
	state, err := valuecodec.Read(data)
	switch {
	case errors.Is(err, valuecodec.ErrDamaged):
		return nil, fmt.Errorf("%s: %w (%w)", place, ErrProgramStateDamaged, err)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", place, err)
	}
	return state, nil
}

func checkStateVersion(version int64) error {
	if version < 0 {
		return fmt.Errorf("program state versions count from 0, not %d", version)
	}
	return nil
}
