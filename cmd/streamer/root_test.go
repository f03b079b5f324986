package main

import (
	"encoding/pem"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
)

func TestWrongCallsExitWith2(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"rnu":                                    "did you mean run",
		"run":                                    "the CONFIG argument is missing (see `streamer run --help`)",
		"run a b":                                `unexpected argument "b"`,
		"run a --until":                          "unknown flag: --until",
		"run a --rounds 0":                       "--rounds must be 1 or more",
		"run absent.yaml":                        "absent.yaml: no such file",
		"check .":                                "is a directory",
		"version --log-level loud":               "--log-level is debug, info, warn or error",
		"broker --listen nowhere":                "is not an address",
		"tail":                                   "name a topic with -t",
		"tail -t a/b":                            "is not a Kafka topic name",
		"tail -t a -o middle":                    "-o is beginning, end",
		"tail -t a -b 9092":                      "-b is not an address",
		"tail -t a -b k --config c":              "leave out -b",
		"tail -t a --sasl-username u":            "--sasl-mechanism must be one of",
		"tail -t a --sasl-mechanism oauthbearer": "goes with --sasl-token-file",
		"tail -t a --tls-ca-file absent.pem":     "--tls-ca-file: cannot read absent.pem",
		"produce -t a .":                         "is a folder",
		"demo --init-only --devices-only":        "init-only",
	} {
		assert.Contains(t, fail(t, exitWrongCall, strings.Fields(args)...), want)
	}
}

func TestInitWritesAValidConfigAndNeverOverwrites(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, "init")
	check := start(t, nil, "check", "streamer.yaml")
	assert.Contains(t, check.succeed(t), "streamer.yaml is valid.")
	assert.Empty(t, check.stderr.String())
	entries, err := os.ReadDir(".")
	require.NoError(t, err)
	assert.Len(t, entries, 1, "check writes nothing")

	require.NoError(t, os.WriteFile("streamer.yaml", []byte("mine"), 0o600))
	assert.Contains(t, fail(t, exitFailure, "init"), "already exists")
	kept, err := os.ReadFile("streamer.yaml")
	require.NoError(t, err)
	assert.Equal(t, "mine", string(kept))
}

func TestCheckOpensTheFilesThatAConfigNames(t *testing.T) {
	t.Parallel()
	p := newEmbeddedProject(t, pairs)
	p.write("junk", []byte("not what it should be"))
	for override, want := range map[string]string{
		"model.init=absent":                                      "no such file",
		"model.init=junk":                                        "--set model.init: ",
		"state.dir=junk/state":                                   "junk is a file, where a folder is needed",
		"release[1].csv.path=.":                                  "is a folder, where a file is needed",
		"source.kafka={brokers: k, tls: {ca_file: junk}}":        "source.kafka.tls.ca_file: " + p.path("junk") + " holds no PEM certificate",
		"source.kafka={brokers: k, tls: {cert_file: junk}}":      "key_file: is needed with a client certificate",
		"source.kafka={brokers: k, tls: {ca_file: missing.pem}}": "no such file",
	} {
		assert.Contains(t, fail(t, exitWrongCall, "check", p.config, "--set", override), want)
	}
	check := start(t, nil, "check", p.config, "--set", "release[0].every=2")
	check.succeed(t)
	assert.Contains(t, check.stderr.String(), "warning: --set release[0].every: keeps some new models from topic trial.model")
}

func TestAWrongConfigStopsRunBeforeItWrites(t *testing.T) {
	t.Parallel()
	p := newEmbeddedProject(t, pairs+"optimiser: {}\n")
	assert.Equal(t, "streamer: "+p.config+`:8: unknown key "optimiser"; did you mean optimizer?`+"\n", fail(t, exitWrongCall, "run", p.config))
	assert.NoDirExists(t, p.path(".streamer"))
}

func TestAnUnreachableBrokerGivesOneMessage(t *testing.T) {
	t.Parallel()
	closed := listen(t)
	address := closed.Addr().String()
	require.NoError(t, closed.Close())
	p := newEmbeddedProject(t, pairs)
	message := fail(t, exitFailure, "run", p.config, "--set", "source.kafka.brokers="+address)
	assert.Contains(t, message, address)
	assert.Contains(t, message, "refused")
}

func TestTLSAndSASL(t *testing.T) {
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	secured, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.TLS(certified.TLS), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "ann", "s3cret: #1"))
	require.NoError(t, err)
	defer secured.Close()
	address := secured.ListenAddrs()[0]

	p := &project{t: t, dir: t.TempDir(), name: "secured"}
	authority := p.write("ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certified.Certificate().Raw}))
	p.config = p.write("streamer.yaml", []byte(`
name: secured
source:
  kafka:
    brokers: `+address+`
    tls: {ca_file: ca.pem}
    sasl: {mechanism: scram-sha-256, username: ann, password: ${STREAMER_SASL_PASSWORD}}
rounds: {goal: 1}
release: [topic: {name: secured.model}]
`))
	tail := []string{"tail", "-b", address, "-t", "secured.model", "-e", "--tls-ca-file", authority, "--sasl-mechanism", "scram-sha-256", "--sasl-username", "ann"}

	t.Setenv(passwordVariable, "s3cret: #1")
	p.produce(p.update("a", 1, 5))
	run := start(t, nil, "run", p.config, "--until-end", "--log-level", "debug")
	assert.NotContains(t, run.succeed(t)+run.stderr.String()+succeed(t, "check", p.config), "s3cret")
	assert.Equal(t, []string{"[5]"}, pick(parseLines(t, succeed(t, tail...)), "model", "w"))
	assert.Contains(t, fail(t, exitFailure, "run", p.config, "--set", "source.kafka.tls=true"), "certificate")

	t.Setenv(passwordVariable, "wr0ng")
	succeed(t, append(tail, "--sasl-password-file", p.write("password", []byte("s3cret: #1\n")))...)
	succeed(t, "run", p.config, "--until-end", "--set", "source.kafka.sasl={mechanism: scram-sha-256, username: ann, password_file: password}")
	for _, args := range [][]string{{"run", p.config}, tail} {
		message := fail(t, exitFailure, args...)
		assert.Contains(t, message, "password")
		assert.NotContains(t, message, "wr0ng")
	}
}
