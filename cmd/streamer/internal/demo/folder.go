package demo

import (
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/modelfile"
	"github.com/fedstreamer/streamer/internal/system/atomicfile"
)

//go:embed streamer.yaml
var configText string

//go:embed secure.yaml
var secureConfigText string

// embeddedLine is the line of configText that gives way to a list of brokers.
const embeddedLine = "listen: 127.0.0.1:0   # the embedded broker, on a free port"

// ConfigPath is where the demo keeps its config in a folder.
func ConfigPath(dir string) string { return filepath.Join(dir, "streamer.yaml") }

// WriteFolder writes the demo's config and initial model, and keeps either if
// it is there. With no brokers the config uses the embedded one, and
// with a helper it is secure.
func WriteFolder(dir string, brokers []string, helper *Helper) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	text := configText
	if helper != nil {
		text = strings.Replace(secureConfigText, HelperAddress, helper.Address, 1)
	}
	if len(brokers) > 0 {
		text = strings.Replace(text, embeddedLine, fmt.Sprintf(`brokers: ["%s"]`, strings.Join(brokers, `", "`)), 1)
	}
	err := writeIfAbsent(filepath.Join(dir, "model.safetensors"), func(w io.Writer) error {
		return modelfile.WriteSafetensors(w, new(classifier).model(), nil)
	})
	if err != nil {
		return err
	}
	err = writeIfAbsent(ConfigPath(dir), func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
	if err != nil || helper == nil {
		return err
	}
	return helper.Introduce(dir)
}

func writeIfAbsent(path string, write func(io.Writer) error) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return atomicfile.Write(path, write)
}
