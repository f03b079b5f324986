package helper

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/internal/testkit/testcerts"
)

// listen gives the helper's URL.
func (l *leader) listen(options ServeOptions) string {
	ctx, stop := context.WithCancel(context.Background())
	urls, done := make(chan string, 1), make(chan error, 1)
	options.Listen = "127.0.0.1:0"
	options.Ready = func(url string) { urls <- url }
	go func() {
		done <- l.service.Serve(ctx, options)
		close(urls)
	}()
	l.t.Cleanup(func() {
		stop()
		assert.NoError(l.t, <-done)
	})
	return <-urls
}

func (l *leader) send(url string, config *tls.Config, reports []masking.Report) ([]byte, error) {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	response, err := client.Post(url+masking.BatchRoute, "application/json", bytes.NewReader(marshal(l.t, l.request(1, reports))))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

func TestServesPlainHTTPOnLoopback(t *testing.T) {
	l := newLeader(t)
	reports := l.reports(1, "abc")
	answer, err := l.send(l.listen(ServeOptions{}), nil, reports)
	require.NoError(t, err)
	assert.Equal(t, 0.75, l.unmask(reports, answer)[0])
}

func TestAdmitsOnlyTheClientAuthoritysCertificates(t *testing.T) {
	dir := t.TempDir()
	options := ServeOptions{CertFile: filepath.Join(dir, "cert"), KeyFile: filepath.Join(dir, "key"), ClientCAFile: filepath.Join(dir, "ca")}
	servers, err := testcerts.NewAuthority()
	require.NoError(t, err)
	leaders, err := testcerts.NewAuthority()
	require.NoError(t, err)
	require.NoError(t, servers.WriteServerFiles(options.CertFile, options.KeyFile))
	require.NoError(t, leaders.WriteFile(options.ClientCAFile))
	issuedBy := func(authority *testcerts.Authority) *tls.Config {
		certificate, err := authority.Issue("leader")
		require.NoError(t, err)
		return &tls.Config{RootCAs: servers.Pool(), Certificates: []tls.Certificate{certificate}}
	}

	l := newLeader(t)
	url := l.listen(options)
	for _, config := range []*tls.Config{{RootCAs: servers.Pool()}, issuedBy(servers)} {
		_, err = l.send(url, config, l.reports(1, "xyz"))
		require.Error(t, err)
	}
	reports := l.reports(1, "abc")
	answer, err := l.send(url, issuedBy(leaders), reports)
	require.NoError(t, err)
	assert.Equal(t, 0.75, l.unmask(reports, answer)[0])
}

func TestBeyondLoopbackNeedsTLSAndProof(t *testing.T) {
	for _, address := range []string{":8444", "0.0.0.0:8444", "helper.example.org:8444"} {
		options := ServeOptions{Listen: address}
		require.ErrorContains(t, options.check(true), "needs a TLS certificate")
		options.CertFile, options.KeyFile = "cert", "key"
		require.ErrorContains(t, options.check(false), "must prove itself")
		require.NoError(t, options.check(true))
		options.ClientCAFile = "ca"
		require.NoError(t, options.check(false))
	}
}

func TestServeNamesWhatIsWrong(t *testing.T) {
	l := newLeader(t)
	absent := l.path("absent")
	for message, options := range map[string]ServeOptions{
		"must be host:port": {Listen: "8444"},
		"needs both":        {Listen: "127.0.0.1:0", CertFile: absent},
		"need TLS":          {Listen: "127.0.0.1:0", ClientCAFile: absent},
		"no such file":      {Listen: "127.0.0.1:0", CertFile: absent, KeyFile: absent},
	} {
		assert.ErrorContains(t, l.service.Serve(t.Context(), options), message)
	}
}
