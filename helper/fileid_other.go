//go:build !linux && !darwin

package helper

import "errors"

func identify(string) (fileID, error) {
	return fileID{}, errors.New("a helper runs on Linux or macOS, where it can tell its store from a copy")
}
