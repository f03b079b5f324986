package config

import (
	"bytes"
	"errors"
	"io/fs"

	"github.com/fedstreamer/streamer/executor/privacy"
	"github.com/fedstreamer/streamer/internal/format/textfile"
)

const maxSecretFile = 64 << 10

// secret reads privacy.secret_file. It gives the zero Secret if the config has none.
func (c *Config) secret() (privacy.Secret, error) {
	path := c.privacy.SecretFile
	if path == "" {
		return privacy.Secret{}, nil
	}
	secret, err := readSecret(path)
	if errors.Is(err, fs.ErrNotExist) {
		return secret, c.Errorf("privacy.secret_file", "%s does not exist; put it back, or for a new pipeline save the output of `openssl rand -hex 32` there", path)
	} else if err != nil {
		return secret, c.Errorf("privacy.secret_file", "%v", err)
	}
	return secret, nil
}

func readSecret(path string) (privacy.Secret, error) {
	data, err := textfile.ReadSmall(path, maxSecretFile)
	if err != nil {
		return privacy.Secret{}, err
	}
	// A secret in text stays the same however an editor saves it.
	if text, err := textfile.Decode(data); err == nil {
		if trimmed := bytes.TrimSpace([]byte(text)); !bytes.ContainsFunc(trimmed, notPlainText) {
			data = trimmed
		}
	}
	return privacy.NewSecret(data)
}

func notPlainText(r rune) bool { return r > '~' || (r < ' ' && r != '\n') }
