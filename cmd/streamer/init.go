package main

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/internal/format/userfiles"
)

//go:embed starter.yaml
var starterConfig string

const defaultConfigName = "streamer.yaml"

func newInitCommand(app *app) *cobra.Command {
	var from string
	var given userfiles.Columns
	command := &cobra.Command{
		Use:   "init [FILE]",
		Short: "Write a starter config, or one for your own data or model",
		Long: "Write a config to FILE, which defaults to " + defaultConfigName + `. An existing file is never replaced.
With --from, the config suits that file: training for updates or a model, and a query for any other table.`,
		Example: `  streamer init
  streamer init --from readings.csv
  streamer init --from model.safetensors pipelines/keyboard.yaml
  streamer init -    # to standard output`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) (err error) {
			path, text := defaultConfigName, starterConfig
			if len(args) > 0 {
				path = args[0]
			}
			if info, err := os.Stat(path); err == nil && info.IsDir() || strings.HasSuffix(path, "/") {
				path = filepath.Join(path, defaultConfigName)
			}
			if err := checkGivenColumns(from, given); err != nil {
				return err
			}
			if from != "" {
				if text, err = configFrom(from, filepath.Dir(path), given); err != nil {
					return withInitFlags(err)
				}
			}
			if path == "-" {
				return app.print("%s", text)
			}
			if err := createFile(path, text); err != nil {
				return err
			}
			call := shellWord(path)
			if strings.Contains(text, "\n  files:\n") {
				call += " --until-end"
			}
			return app.print("Wrote %s. Start it with: streamer run %s\n", path, call)
		},
	}
	flags := command.Flags()
	flags.StringVar(&from, "from", "", "data `file` or model file to write the config for")
	flags.StringVar(&given.ClientID, "client-id", "", "`column` that names the client (default: guessed)")
	flags.StringVar(&given.Time, "time", "", "`column` of times to make windows of (default: guessed)")
	flags.StringVar(&given.DateOrder, "date-order", "", "`order` of a date such as 03/04/2026: dmy or mdy")
	flags.StringVar(&given.Decimal, "decimal", "", "decimal `mark` of a number such as 1,234: point or comma")
	return command
}

func checkGivenColumns(from string, given userfiles.Columns) error {
	switch {
	case from == "" && given.ClientID+given.Time+given.DateOrder+given.Decimal != "":
		return usagef("--client-id, --time, --date-order and --decimal describe the file of --from, so give that too")
	case !slices.Contains([]string{"", "dmy", "mdy"}, given.DateOrder):
		return usagef("--date-order must be dmy or mdy")
	case !slices.Contains([]string{"", "point", "comma"}, given.Decimal):
		return usagef("--decimal must be point or comma")
	}
	return nil
}

// withInitFlags names flags in place of settings, since there is no config yet.
func withInitFlags(err error) error {
	message := strings.NewReplacer("source.columns.client_id", "--client-id", "source.columns.time", "--time",
		"source.columns.date_order", "--date-order", "source.columns.decimal", "--decimal").Replace(err.Error())
	if message == err.Error() {
		return err
	}
	return usagef("%s", message)
}

func createFile(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists and was left as it is; give another file name", path)
	} else if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// shellWord quotes a path, if it needs that, for a command that the user may paste.
func shellWord(path string) string {
	if !strings.ContainsAny(path, " \t\n'\"\\$&|;<>()*?[]{}#~`!") {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
