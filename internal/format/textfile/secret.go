package textfile

import (
	"fmt"
	"strings"
)

// ReadSecret gives the password or token that a file holds, without its last line break.
func ReadSecret(path string) (string, error) {
	data, err := ReadSmall(path, 64<<10)
	if err != nil {
		return "", err
	}
	text, err := Decode(data)
	secret := strings.TrimRight(text, "\r\n")
	if err == nil && secret == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return secret, err
}
