package wiring

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/fedstreamer/streamer/executor/optimizer"
	"github.com/fedstreamer/streamer/internal/config"
	"github.com/fedstreamer/streamer/internal/gateway"
	"github.com/fedstreamer/streamer/internal/system/glob"
	"github.com/fedstreamer/streamer/schemas"
)

// Tokens reads gateway.secret_file. It gives nil if the config has none.
func Tokens(cfg *config.Config) (*gateway.Tokens, error) {
	if cfg.Gateway.SecretFile == "" {
		return nil, nil
	}
	tokens, err := gateway.LoadTokens(cfg.Name, cfg.Gateway.SecretFile)
	if err != nil {
		return nil, cfg.Errorf("gateway.secret_file", "%v", err)
	}
	return tokens, nil
}

// Gateway is a gateway that is ready to serve, and must be closed.
type Gateway struct {
	Server *gateway.Server
	closers
}

// OpenGateway reads the gateway's files, connects, and creates the topics of
// updates if they are missing.
func OpenGateway(ctx context.Context, cfg *config.Config, logger *slog.Logger) (*Gateway, error) {
	g := &Gateway{}
	if err := g.open(ctx, cfg, logger); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

func (g *Gateway) open(ctx context.Context, cfg *config.Config, logger *slog.Logger) error {
	settings, err := gatewayConfig(cfg)
	if err != nil {
		return err
	}
	connection, err := Connect(ctx, cfg, logger)
	if err != nil {
		return err
	}
	g.add(connection.Close)
	if _, err := connection.source(ctx, false); err != nil {
		return err
	}
	settings.Cluster, settings.Logger = connection.Cluster, logger
	if g.Server, err = gateway.New(ctx, settings); err != nil {
		return err
	}
	g.add(g.Server.Close)
	return nil
}

func gatewayConfig(cfg *config.Config) (settings gateway.Config, err error) {
	if cfg.Files.Columns.Maps() {
		// A body could name another client in a column that only the pipeline takes for the id.
		return gateway.Config{}, cfg.Errorf("source.columns", "cannot be used with the gateway, which checks updates by the standard column names")
	}
	if cfg.ReadsFiles() {
		return settings, cfg.Errorf("source.files", "the gateway puts updates on a topic, and this pipeline reads files; use source.kafka")
	}
	settings = gateway.Config{Name: cfg.Name, UpdatesTopic: cfg.Kafka.Topics[0], ModelTopic: modelTopic(cfg), Ignores: ignoredVariables(cfg)}
	if settings.Tokens, err = Tokens(cfg); err != nil {
		return settings, err
	}
	if settings.TLS, err = cfg.GatewayTLS(); err != nil {
		return settings, err
	}
	if settings.Revoked, err = gateway.OpenRevocations(cfg.Gateway.RevokedFile, cfg.Gateway.RevokedFileNamed); err != nil {
		return settings, cfg.Errorf("gateway.revoked_file", "%v", err)
	}
	if settings.Model, err = Model(cfg); err != nil {
		return settings, err
	}
	// Plain SGD accepts the same updates, and allocates no state for them.
	plain := *cfg
	plain.Training.Optimizer = optimizer.Settings{}
	if settings.Rule, err = Rule(&plain); err != nil {
		return settings, err
	}
	g := cfg.Gateway
	maxBody := cmp.Or(g.MaxBody, usualMaxBody(settings.Model))
	if g.MaxSpool != 0 && g.MaxSpool < 2*maxBody {
		return settings, cfg.Errorf("gateway.max_spool", "must be at least twice gateway.max_body, which is %d bytes", maxBody)
	}
	settings.Limits = gateway.Limits{
		MaxBody: maxBody, Spool: cmp.Or(g.MaxSpool, max(4*maxBody, 4<<30)), Rate: g.Rate, Connections: g.MaxConnections, Timeout: g.Timeout,
	}
	return settings, nil
}

// usualMaxBody fits the model in float64, with room to spare.
func usualMaxBody(model schemas.Model) int64 {
	if model == nil {
		return 4 << 30
	}
	size := int64(64 << 20)
	for _, tensor := range model {
		size += 8 * int64(tensor.Len())
	}
	return min(size, schemas.MaxRecordSize)
}

// modelTopic chooses the topic sink that serves devices best: <name>.model, or
// else the first with every round whole and in Arrow, or else the first. Devices
// see the results of queries only if those go to <name>.model.
func modelTopic(cfg *config.Config) string {
	var first, whole string
	for _, release := range cfg.Releases {
		if release.Topic == nil {
			continue
		}
		if release.Topic.Name == cfg.Name+".model" {
			return release.Topic.Name
		}
		if cfg.Analytics.Rule != nil {
			continue
		}
		first = cmp.Or(first, release.Topic.Name)
		if release.Topic.Format == "arrow" && release.Only == nil && release.After <= 1 && release.Every == (config.Period{}) {
			whole = cmp.Or(whole, release.Topic.Name)
		}
	}
	return cmp.Or(whole, first)
}

func ignoredVariables(cfg *config.Config) func(string) bool {
	return func(name string) bool {
		for _, variable := range cfg.Training.Variables {
			if glob.Match(variable.Match, name) {
				return variable.Sync == schemas.SynchronizationNone
			}
		}
		return false
	}
}
