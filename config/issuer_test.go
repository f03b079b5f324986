package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestIssuerSettingsAreChecked(t *testing.T) {
	const text = "name: demo\nrounds: {goal: 2}\nrelease: [{topic: {name: demo.model}}]\ngateway: {listen: ':8443', issuer: {name: corp, audience: fleet, jwks_url: 'https://id.example.org/keys'}}\n"
	for _, sound := range [][]string{
		nil,
		{"gateway.issuer.jwks_url=http://127.0.0.1:1/keys"},
		{"gateway.secret_file=s", "gateway.issuer.client_prefix=corp/"},
		{"gateway.secret_file=s", "gateway.issuer.shared_ids=true"},
	} {
		_, err := load(t, text, sound...)
		assert.NoError(t, err, sound)
	}
	for override, want := range map[string]string{
		"gateway.issuer.jwks_url=http://id.example.org/keys":         "loopback only",
		"gateway.issuer.jwks_url=https://a:b@id.example.org/keys":    "no user or password",
		"gateway.issuer.jwks_file=keys.json":                         "either jwks_url or jwks_file",
		"gateway.issuer.leeway=1h":                                   "at most 10m",
		"gateway.issuer.refresh=1s":                                  "at least 5s",
		"gateway.issuer.keep_keys=6m":                                "at least twice",
		"gateway.issuer.audience=''":                                 "audience",
		"gateway.secret_file=s":                                      "set client_prefix",
		"gateway.tls={cert_file: c, key_file: k, client_ca_file: a}": "set client_prefix",
	} {
		_, err := load(t, text, override)
		assert.ErrorContains(t, err, want, override)
	}
}
