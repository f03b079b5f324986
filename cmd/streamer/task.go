package main

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/format/masking"
)

func newTaskCommand(app *app) *cobra.Command {
	var helperKey, enrolmentKey string
	command := &cobra.Command{
		Use:   "task CONFIG --helper-key KEY",
		Short: "Print the task of secure aggregation",
		Long: `Print the file for secure.task, from the config's model, rounds and bounds. The pipeline, the
helper and every device pin it, and it never changes.`,
		Example: `  streamer task streamer.yaml --helper-key KEY > task.json`,
		Args:    arguments("CONFIG"),
		RunE: app.withConfig(func(_ *cobra.Command, cfg *config.Config) error {
			task, err := cfg.NewTask(strings.TrimSpace(helperKey), strings.TrimSpace(enrolmentKey))
			if err == nil {
				_, err = app.stdout.Write(task)
			}
			return err
		}),
	}
	command.Flags().StringVar(&helperKey, "helper-key", "", "the `key` that the helper's keygen printed")
	command.Flags().StringVar(&enrolmentKey, "enrolment-key", "", "the `key` that enrol keygen printed; only devices that it has enrolled then count")
	_ = command.MarkFlagRequired("helper-key")
	return command
}

func newEnrolCommand(app *app) *cobra.Command {
	var keyFile string
	command := &cobra.Command{
		Use:   "enrol",
		Short: "Certify devices, so that a pipeline cannot invent any",
		Long:  `Enrolment is for secure aggregation. Whoever runs the pipeline must not have its key file.`,
		Example: `  streamer enrol keygen --key-file enrolment.key
  streamer enrol device phone-7 --key-file enrolment.key > phone-7.json`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.PersistentFlags().StringVar(&keyFile, "key-file", "", "the `file` of the private enrolment key")
	_ = command.MarkPersistentFlagRequired("key-file")
	command.AddCommand(&cobra.Command{
		Use:     "keygen --key-file FILE",
		Short:   "Make an enrolment key, and print its public half",
		Example: `  streamer enrol keygen --key-file enrolment.key`,
		Args:    arguments(),
		RunE:    func(*cobra.Command, []string) error { return makeEnrolmentKey(app, keyFile) },
	}, &cobra.Command{
		Use:     "device CLIENT --key-file FILE",
		Short:   "Print a device's private key and its certificate",
		Example: `  streamer enrol device phone-7 --key-file enrolment.key > phone-7.json`,
		Args:    arguments("CLIENT"),
		RunE:    func(_ *cobra.Command, args []string) error { return enrolDevice(app, keyFile, args[0]) },
	})
	return command
}

// makeEnrolmentKey never replaces a key, which tasks may have pinned.
func makeEnrolmentKey(app *app, path string) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, masking.Bytes(private.Seed()))
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	_, err = fmt.Fprintln(app.stdout, masking.Bytes(public))
	return err
}

func enrolDevice(app *app, path, client string) error {
	text, err := readSecretText(path)
	if err != nil {
		return err
	}
	var seed masking.Bytes
	if seed.UnmarshalText([]byte(text)) != nil || len(seed) != ed25519.SeedSize {
		return fmt.Errorf("%s is not a key from `streamer enrol keygen`", path)
	}
	return json.NewEncoder(app.stdout).Encode(masking.Enrol(ed25519.NewKeyFromSeed(seed), client))
}
