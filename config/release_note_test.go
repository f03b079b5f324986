package config_test

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline"
)

const privateTraining = `
name: lost
rounds: {goal: 2}
model: {updates: deltas}
aggregate: {clip: {norm: 1}}
privacy: {noise_multiplier: 1, epsilon: 20, delta: 1e-5, secret_file: noise.secret}
state: {dir: state}
release: [csv: {path: out/releases.csv}]`

// privateProject is a folder with a private pipeline that reads files.
type privateProject struct {
	*testing.T
	dir string
	log bytes.Buffer
	// opened, unless nil, is called before each run.
	opened func(*config.Pipeline)
}

// newPrivateProject has released round 1.
func newPrivateProject(t *testing.T, prepare ...func(*privateProject)) *privateProject {
	p := &privateProject{T: t, dir: filepath.Join(t.TempDir(), "project")}
	require.NoError(t, os.Mkdir(p.dir, 0o777))
	p.write("streamer.yaml", `source: {files: {paths: ["*.csv"]}}`+privateTraining)
	p.write("noise.secret", strings.Repeat("5a", 32))
	p.write("1.csv", "client_id,round,w\na,1,0.5\nb,1,0.25\n")
	for _, step := range prepare {
		step(p)
	}
	require.NoError(t, p.run())
	return p
}

func (p *privateProject) path(name string) string { return filepath.Join(p.dir, name) }

func (p *privateProject) write(name, text string) {
	require.NoError(p, os.WriteFile(p.path(name), []byte(text), 0o600))
}

func (p *privateProject) lose(names ...string) {
	for _, name := range names {
		_, err := os.Stat(p.path(name))
		require.NoError(p, err)
		require.NoError(p, os.RemoveAll(p.path(name)))
	}
}

func (p *privateProject) run(overrides ...string) error {
	cfg, err := config.Load(p.path("streamer.yaml"), overrides...)
	require.NoError(p, err)
	opened, err := config.Open(p.Context(), cfg, config.Options{UntilEnd: true, Logger: slog.New(slog.NewTextHandler(&p.log, nil))})
	require.NoError(p, err)
	defer opened.Close()
	if p.opened != nil {
		p.opened(opened)
	}
	_, err = opened.Run(p.Context())
	return err
}

func TestALostPrivacyBudgetIsRefusedWhereverItShows(t *testing.T) {
	for witness, lost := range map[string][]string{
		"releases.csv is ahead": {"state", "noise.secret.released"},
		"noise.secret.released": {"state", "out"},
		"lacks round 1":         {"state/ledger", "out", "noise.secret.released"},
	} {
		t.Run(witness, func(t *testing.T) {
			p := newPrivateProject(t)
			p.lose(lost...)
			for range 2 {
				err := p.run()
				require.ErrorIs(t, err, pipeline.ErrBudgetLost)
				assert.ErrorContains(t, err, witness)
				assert.ErrorContains(t, err, "adds to the old")
			}
		})
	}
}

func TestAnOlderBackupOfAPrivateStateFolderIsRefused(t *testing.T) {
	p := newPrivateProject(t)
	require.NoError(t, os.CopyFS(p.path("older"), os.DirFS(p.path("state"))))
	p.write("2.csv", "client_id,round,w\na,2,0.5\nb,2,0.25\n")
	require.NoError(t, p.run())
	require.NoError(t, os.Rename(p.path("state"), p.path("newer")))
	require.NoError(t, os.Rename(p.path("older"), p.path("state")))
	p.lose("out")
	require.ErrorIs(t, p.run(), pipeline.ErrBudgetLost)

	p.lose("state")
	require.NoError(t, os.Rename(p.path("newer"), p.path("state")))
	require.NoError(t, p.run())
}

func TestTheNoteFollowsAMovedProjectAndLetsANewPipelineStart(t *testing.T) {
	p := newPrivateProject(t)
	require.NoError(t, os.Rename(p.dir, p.dir+"-moved"))
	p.dir += "-moved"
	require.NoError(t, p.run())
	p.lose("state", "out")
	require.ErrorIs(t, p.run(), pipeline.ErrBudgetLost)
	require.NoError(t, p.run("name=another"))
}

func TestANoteThatCannotBeWrittenStopsNothing(t *testing.T) {
	p := newPrivateProject(t, func(p *privateProject) { p.write("noise.secret.released", "") })
	assert.FileExists(t, p.path("out/releases.csv"))
	assert.Equal(t, 1, strings.Count(p.log.String(), "cannot be noted beside the secret"))
}

func TestAPrivatePipelineWhoseLedgerTopicIsGoneIsRefused(t *testing.T) {
	p := newPrivateProject(t, func(p *privateProject) {
		p.write("streamer.yaml", "source: {kafka: {listen: '127.0.0.1:0', data: broker}}"+privateTraining)
		p.opened = func(opened *config.Pipeline) {
			client, err := kafka.Dial(t.Context(), opened.Cluster)
			require.NoError(t, err)
			defer client.Close()
			_, err = client.Produce(t.Context(), "lost.updates", 0,
				kafka.Message{Value: []byte(`{"client_id": "a", "w": [1]}`)}, kafka.Message{Value: []byte(`{"client_id": "b", "w": [1]}`)})
			require.NoError(t, err)
		}
	})
	p.lose("broker", "out")
	err := p.run()
	require.ErrorIs(t, err, pipeline.ErrBudgetLost)
	require.ErrorContains(t, err, "lacks round 1")

	p.lose("broker", "state")
	err = p.run()
	require.ErrorIs(t, err, pipeline.ErrBudgetLost)
	require.ErrorContains(t, err, "noise.secret.released")
}
