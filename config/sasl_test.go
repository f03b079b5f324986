package config

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func withSASL(settings string) string {
	return minimal + "source: {kafka: {brokers: k, sasl: {" + settings + "}}}"
}

func withOAuth(settings string) string {
	return withSASL("mechanism: oauthbearer, oauth: {" + settings + "}")
}

func TestWrongLogins(t *testing.T) {
	for text, want := range map[string]string{
		withSASL("mechanism: plain, password: hunter2"):                                "sasl.username: is required",
		withSASL("mechanism: plain, username: u"):                                      "sasl.password: is required",
		withSASL("mechanism: plain, username: u, password: hunter2, password_file: f"): "keep one of the two",
		withSASL("mechanism: plain, oauth: {token_file: f}"):                           "needs the mechanism oauthbearer",
		withSASL("mechanism: oauthbearer"):                                             "sasl.oauth: is required",
		withSASL("mechanism: oauthbearer, password: hunter2"):                          "takes no username or password",
		withOAuth("token_file: f, token_command: [a, hunter2]"):                        "exactly one of token_url",
		withOAuth("token_file: f, client_secret: hunter2"):                             "token_url: is required",
		withOAuth("token_file: f, extensions: auth=hunter2"):                           "name=value",
		withOAuth("token_url: 'http://login.invalid'"):                                 "must be an https URL",
		withOAuth("token_url: 'https://u:hunter2@login.invalid'"):                      "no user or password",
		withOAuth("token_url: 'https://login.invalid'"):                                "client_id: is required",
		withOAuth("token_url: 'https://login.invalid', client_id: c"):                  "exactly one of client_secret",
	} {
		_, err := load(t, text)
		require.ErrorContains(t, err, want, text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestALoginsFilesAreReadBeforeConnecting(t *testing.T) {
	const grant = "token_url: 'https://login.invalid', client_id: c, "
	for text, want := range map[string]string{
		withSASL("mechanism: plain, username: u, password_file: absent"): "sasl.password_file: ",
		withOAuth(grant + "client_secret_file: absent"):                  "oauth.client_secret_file: ",
		withOAuth(grant + "client_secret: s, tls: {ca_file: absent}"):    "oauth.tls.ca_file: ",
	} {
		_, err := mustLoad(t, text).cluster()
		require.ErrorContains(t, err, want)
	}
	reach, err := mustLoad(t, withOAuth(grant+"client_secret: hunter2, tls: {server_name: login}")).cluster()
	require.NoError(t, err)
	assert.Equal(t, "login", reach.SASL.OAuth.TLS.ServerName)
	assert.NotContains(t, fmt.Sprintf("%+v %#v %+v %#v", reach, reach.SASL, reach.SASL.OAuth, reach.SASL.OAuth), "hunter2")
}
