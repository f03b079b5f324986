package schemas

import "fmt"

// SettingError reports a setting that is impossible, alone or beside others.
type SettingError struct {
	// Key is the setting's name in a config file, such as "rounds.goal".
	Key     string
	Problem string
}

// BadSetting makes a *SettingError.
func BadSetting(key, format string, args ...any) error {
	return &SettingError{Key: key, Problem: fmt.Sprintf(format, args...)}
}

func (e *SettingError) Error() string { return e.Key + ": " + e.Problem }
