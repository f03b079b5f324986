package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/client"
	"github.com/fedstreamer/streamer/schemas"
)

func TestTokenLetsADeviceThroughTheGateway(t *testing.T) {
	t.Parallel()
	p := newProject(t, "rounds: {goal: 1}\nrelease: [{topic: {name: NAME.out}}]\ngateway: {listen: '127.0.0.1:0'}\n")
	assert.Contains(t, fail(t, exitWrongCall, "token", p.config, "--client", "a"), "gateway.secret_file")
	assert.Contains(t, fail(t, exitWrongCall, "token", p.config, "--client", "a\nb"), "control character")
	assert.Contains(t, fail(t, exitWrongCall, "gateway", p.config, "--set", "gateway.listen=0.0.0.0:0"), "credentials")
	const signed = "--set=gateway.secret_file=secret"
	assert.Contains(t, fail(t, exitWrongCall, "gateway", p.config, signed), "cannot read")

	p.write("secret", []byte("sixteen bytes or more\n"))
	token := succeed(t, "token", p.config, signed, "--client", "a")
	require.Regexp(t, `^[\w.-]+\n$`, token)
	assert.Regexp(t, `^\{"client_id":"a","expires":"[\dT:-]+Z","token":"[\w.-]+"\}\n$`, succeed(t, "token", p.config, signed, "--client", "a", "--json"))
	gateway := start(t, strings.NewReader(""), "gateway", p.config, signed)
	gateway.stdout.await(t, "\n")
	device, err := client.NewGateway(client.GatewayConfig{URL: strings.TrimSpace(gateway.stdout.String()), Token: token})
	require.NoError(t, err)
	defer device.Close()

	_, err = device.Send(t.Context(), schemas.ClientUpdate{Variables: schemas.Model{"w": schemas.Scalar(3.0)}})
	require.NoError(t, err)
	succeed(t, "run", p.config, "--until-end")
	release, err := device.Next(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 3.0, release.Model["w"].Float(0))
	gateway.stop(t)
}
