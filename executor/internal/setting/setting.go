// Package setting builds the keys of errors in nested settings.
package setting

import (
	"errors"

	"github.com/fedstreamer/streamer/schemas"
)

// Under puts a section's key in front of the key of a *schemas.SettingError.
// Any other error becomes a fault of the section as a whole.
func Under(section string, err error) error {
	if inner, ok := errors.AsType[*schemas.SettingError](err); ok {
		return &schemas.SettingError{Key: section + "." + inner.Key, Problem: inner.Problem}
	}
	return schemas.BadSetting(section, "%v", err)
}
