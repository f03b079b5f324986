package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/helper"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/internal/format/textfile"
)

func newHelperCommand(app *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "helper",
		Short: "Run the second party of secure aggregation",
		Long: `The helper holds the key to the seeds of devices' masks, and gives a pipeline only the sum of a
whole batch's masks. It hides updates only if another party than the pipeline's runs it.`,
		Example: `  streamer helper keygen --dir helper
  streamer helper serve --dir helper --task task.json`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(newHelperKeygenCommand(app), newHelperServeCommand(app))
	return command
}

func newHelperKeygenCommand(app *app) *cobra.Command {
	var dir string
	command := &cobra.Command{
		Use:     "keygen --dir FOLDER",
		Short:   "Make a helper's folder, and print its public key",
		Example: `  streamer helper keygen --dir helper`,
		Args:    arguments(),
		RunE: func(*cobra.Command, []string) error {
			key, err := helper.Keygen(dir)
			if err == nil {
				_, err = fmt.Fprintln(app.stdout, key)
			}
			return err
		},
	}
	command.Flags().StringVar(&dir, "dir", "", "the `folder` for the key and all that the helper must remember")
	_ = command.MarkFlagRequired("dir")
	return command
}

func newHelperServeCommand(app *app) *cobra.Command {
	var options helper.Options
	var serve helper.ServeOptions
	var task, tokenFile string
	command := &cobra.Command{
		Use:     "serve --dir FOLDER --task FILE",
		Short:   "Answer the pipeline of one task",
		Example: `  streamer helper serve --dir helper --task task.json --listen 127.0.0.1:8444`,
		Args:    arguments(),
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if options.Task, err = textfile.ReadSmall(task, masking.MaxTaskBytes); err != nil {
				return err
			}
			if options.Token, err = readHelperToken(tokenFile); err != nil {
				return err
			}
			options.Logger = app.logger
			service, err := helper.Open(options)
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, service.Close()) }()
			serve.Ready = func(url string) { fmt.Fprintf(app.stdout, "The helper listens on %s\n", url) }
			return service.Serve(command.Context(), serve)
		},
	}
	flags := command.Flags()
	flags.StringVar(&options.Dir, "dir", "", "the `folder` that keygen made")
	flags.StringVar(&task, "task", "", "the task's `file`")
	flags.StringVar(&serve.Listen, "listen", "127.0.0.1:8444", "the `address` to listen on; beyond loopback it needs TLS, and a token or --client-ca")
	flags.StringVar(&serve.CertFile, "tls-cert", "", "the helper's certificate, as a PEM `file`")
	flags.StringVar(&serve.KeyFile, "tls-key", "", "its key, as a PEM `file`")
	flags.StringVar(&serve.ClientCAFile, "client-ca", "", "the authority of the pipeline's certificate, as a PEM `file`")
	flags.StringVar(&tokenFile, "token-file", "", "a `file` with the token that the pipeline must send")
	_ = command.MarkFlagRequired("dir")
	_ = command.MarkFlagRequired("task")
	return command
}

// readHelperToken refuses an empty file, since no token at all would let anybody in.
func readHelperToken(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	token, err := readSecretText(path)
	if err == nil && token == "" {
		err = fmt.Errorf("--token-file: %s is empty", path)
	}
	return token, err
}

// readSecretText reads a token or a key, however an editor saved it.
func readSecretText(path string) (string, error) {
	data, err := textfile.ReadSmall(path, 64<<10)
	if err != nil {
		return "", err
	}
	text, err := textfile.Decode(data)
	return strings.TrimSpace(text), err
}
