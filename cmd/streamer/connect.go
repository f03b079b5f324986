package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fedstreamer/streamer/cluster"
	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/format/tlsfiles"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/kafka/broker"
	"github.com/fedstreamer/streamer/internal/kafka/login"
)

const passwordVariable = "STREAMER_SASL_PASSWORD"

// clusterFlags say how to reach a cluster: by a config, or flag by flag.
type clusterFlags struct {
	configPath, brokers string
	useTLS              bool
	tls                 tlsfiles.Files
	sasl                cluster.SASL
	tokenFile           string
}

func (f *clusterFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.configPath, "config", "", "take the brokers and credentials from this config `file`")
	flags.StringVarP(&f.brokers, "brokers", "b", "", "`addresses` of brokers, separated by commas (default "+broker.DefaultListen+")")
	flags.BoolVar(&f.useTLS, "tls", false, "use TLS; any other --tls flag implies it")
	flags.StringVar(&f.tls.CAFile, "tls-ca-file", "", "PEM `file` of the authorities to trust, in place of the system's")
	flags.StringVar(&f.tls.CertFile, "tls-cert-file", "", "PEM `file` of the client certificate")
	flags.StringVar(&f.tls.KeyFile, "tls-key-file", "", "PEM `file` of the client key")
	flags.StringVar(&f.tls.ServerName, "tls-server-name", "", "`name` to expect in the brokers' certificates")
	flags.StringVar(&f.sasl.Mechanism, "sasl-mechanism", "", "`mechanism`: plain, scram-sha-256, scram-sha-512 or oauthbearer")
	flags.StringVar(&f.sasl.Username, "sasl-username", "", "SASL user `name`; the password comes from $"+passwordVariable)
	flags.StringVar(&f.sasl.PasswordFile, "sasl-password-file", "", "`file` that holds the password, in place of that variable")
	flags.StringVar(&f.tokenFile, "sasl-token-file", "", "`file` that holds the token for oauthbearer")
}

// loadConfig gives the config of --config, or nil without that flag.
func (f *clusterFlags) loadConfig() (*config.Config, error) {
	if f.configPath == "" {
		return nil, nil
	}
	if *f != (clusterFlags{configPath: f.configPath}) {
		return nil, usagef("--config gives the brokers and credentials, so leave out -b and the --tls and --sasl flags")
	}
	return config.Load(f.configPath)
}

// cluster reads the flags other than --config.
func (f *clusterFlags) cluster() (reach cluster.Config, err error) {
	if reach.Brokers, err = kafka.ParseBrokers(cmp.Or(f.brokers, broker.DefaultListen)); err != nil {
		return reach, usagef("-b %w", err)
	}
	if f.useTLS || f.tls != (tlsfiles.Files{}) {
		reach.TLS, err = f.tls.Load(func(key string, problem error) error {
			return usagef("--tls-%s: %w", strings.ReplaceAll(key, "_", "-"), problem)
		})
		if err != nil {
			return reach, err
		}
	}
	if f.sasl != (cluster.SASL{}) || f.tokenFile != "" {
		reach.SASL, err = f.login()
	}
	return reach, err
}

func (f *clusterFlags) login() (*cluster.SASL, error) {
	settings := f.sasl
	settings.Mechanism = strings.ToLower(settings.Mechanism)
	usesToken := settings.Mechanism == login.OAuthBearer
	if usesToken {
		settings.OAuth = &cluster.OAuth{TokenFile: f.tokenFile}
	} else if settings.PasswordFile == "" {
		settings.Password = os.Getenv(passwordVariable)
	}
	switch {
	case !slices.Contains(login.Mechanisms, settings.Mechanism):
		return nil, usagef("--sasl-mechanism must be one of %s", strings.Join(login.Mechanisms, ", "))
	case usesToken != (f.tokenFile != ""), usesToken && settings.Username+settings.PasswordFile != "":
		return nil, usagef("--sasl-mechanism oauthbearer goes with --sasl-token-file, and no other --sasl flag; other sources of tokens need --config")
	case !usesToken && (settings.Username == "" || settings.Password+settings.PasswordFile == ""):
		return nil, usagef("SASL needs --sasl-username, and the password in the environment variable %s or in --sasl-password-file", passwordVariable)
	}
	return &settings, nil
}

// withClient calls use with a client of cfg's cluster, or of the flags' if cfg is nil.
func (f *clusterFlags) withClient(ctx context.Context, app *app, cfg *config.Config, use func(*kafka.Client) error) (err error) {
	var reach cluster.Config
	if cfg == nil {
		if reach, err = f.cluster(); err != nil {
			return err
		}
	} else {
		connection, failure := config.Connect(ctx, cfg, app.options())
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, connection.Close()) }()
		reach = connection.Cluster
	}
	client, err := kafka.Dial(ctx, reach)
	if err != nil {
		return err
	}
	err = use(client)
	return errors.Join(err, client.Close())
}

func checkTopicFlag(topic string) error {
	if topic == "" {
		return usagef("name a topic with -t")
	}
	if err := kafka.CheckTopicName(topic); err != nil {
		return usagef("-t %w", err)
	}
	return nil
}
