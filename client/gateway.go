package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/pipeline/audit"
)

// GatewayConfig says how to reach a gateway.
type GatewayConfig struct {
	// URL is such as https://fl.example.com:8443.
	URL string
	// Token is what `streamer token` printed.
	Token string
	// TLS may hold the authorities to trust and a client certificate.
	TLS *tls.Config
	// ClientID is needed only if the gateway takes no credentials.
	ClientID string
	// Task, unless empty, is the path of the file that `streamer task` wrote. Every update is then masked.
	Task string
	// Enrolment is the path of the file that `streamer enrol` wrote, if the task has an enrolment key.
	Enrolment string
}

// Error is a gateway's refusal.
type Error struct {
	// Status is the HTTP status.
	Status int
	// Reason is a word such as "schema" or "unauthorized".
	Reason, Detail string
}

func (e *Error) Error() string {
	return fmt.Sprintf("the gateway answered %d (%s): %s", e.Status, e.Reason, e.Detail)
}

const (
	// pollSeconds is under the idle timeout of common proxies.
	pollSeconds = 25
	// answerTimeout leaves time to join and store a very large upload.
	answerTimeout = 15 * time.Minute
	// stallTimeout is the longest silence while a release is awaited or arrives.
	stallTimeout  = 90 * time.Second
	maxAnswerSize = 64 << 10
)

// NewGateway makes a client of a gateway. It connects at the first call.
func NewGateway(config GatewayConfig) (*Client, error) {
	address, err := url.Parse(config.URL)
	if err != nil || (address.Scheme != "http" && address.Scheme != "https") || address.Host == "" || address.RawQuery != "" {
		return nil, errors.New("the gateway's URL must look like https://host:port")
	}
	header := http.Header{}
	token := strings.TrimSpace(strings.TrimPrefix(config.Token, "\ufeff"))
	if token != "" {
		if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return nil, errors.New("the token must be the one line that `streamer token` printed")
		}
		header.Set("Authorization", "Bearer "+token)
	}
	masker, err := newMasker(config.Task, config.Enrolment, cmp.Or(config.ClientID, subjectOf(token), commonNameOf(config.TLS)))
	if err != nil {
		return nil, err
	}
	if masker != nil {
		config.ClientID = masker.client
	}
	if config.ClientID != "" {
		header.Set(gatewayapi.ClientHeader, url.PathEscape(config.ClientID))
	}
	return newClient(config.ClientID, &gatewayTransport{
		base: strings.TrimRight(config.URL, "/"), header: header, round: -1,
		http: &http.Client{
			Transport: &http.Transport{
				Proxy: http.ProxyFromEnvironment, TLSClientConfig: config.TLS,
				DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
				TLSHandshakeTimeout: 30 * time.Second, ResponseHeaderTimeout: answerTimeout, IdleConnTimeout: time.Minute,
			},
			// Following one would turn a POST into a GET.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, masker), nil
}

type gatewayTransport struct {
	base   string
	header http.Header
	http   *http.Client

	// round is that of the last release that next gave.
	round int64
	// following is next's download. fetching is fetch's, and fetchTurn is held while that runs.
	following, fetching download
	fetchTurn           sync.Mutex
}

// download is the start of the release called etag, whose transfer broke off.
type download struct {
	partial bytes.Buffer
	etag    string
}

func (t *gatewayTransport) close() error {
	t.http.CloseIdleConnections()
	return nil
}

// do makes one request, and gives an error unless it succeeded.
func (t *gatewayTransport) do(ctx context.Context, method, path string, header http.Header, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, t.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, t.header)
	maps.Copy(request.Header, header)
	response, err := t.http.Do(request)
	if err != nil {
		if isHandshakeFault(err) {
			return nil, err
		}
		return nil, passingError{error: err}
	}
	if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer response.Body.Close()
	// A proxy's answer is not JSON, and keeps these words.
	refusal := gatewayapi.Error{Reason: "http", Detail: http.StatusText(response.StatusCode)}
	_ = json.NewDecoder(io.LimitReader(response.Body, maxAnswerSize)).Decode(&refusal)
	err = &Error{Status: response.StatusCode, Reason: refusal.Reason, Detail: refusal.Detail}
	switch response.StatusCode {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
		return nil, passingError{err, time.Duration(seconds) * time.Second}
	default:
		return nil, err
	}
}

// isHandshakeFault tells a certificate or scheme that is wrong from a network
// that is down.
func isHandshakeFault(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	operation, failed := errors.AsType[*net.OpError](err)
	return untrusted || notTLS || errors.Is(err, http.ErrSchemeMismatch) || (failed && operation.Op == "remote error")
}

// exchange makes one request whose answer is JSON.
func exchange[Answer any](ctx context.Context, t *gatewayTransport, method, path, mediaType string, body []byte) (answer Answer, err error) {
	header := http.Header{}
	if mediaType != "" {
		header.Set("Content-Type", mediaType)
	}
	response, err := t.do(ctx, method, path, header, body)
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerSize))
	if err != nil {
		return answer, passingError{error: err}
	}
	if err := json.Unmarshal(data, &answer); err != nil {
		return answer, fmt.Errorf("the answer to %s is not a gateway's: %w", path, err)
	}
	return answer, nil
}

func (t *gatewayTransport) fate(ctx context.Context, receipt Receipt) (audit.Fate, error) {
	path := gatewayapi.ReceiptsPath + gatewayapi.FormatPosition(receipt.Partition, receipt.Offset)
	return exchange[audit.Fate](ctx, t, http.MethodGet, path, "", nil)
}

func (t *gatewayTransport) next(ctx context.Context, _ bool) ([]byte, error) {
	for {
		data, round, err := t.get(ctx, &t.following, fmt.Sprintf("after=%d&wait=%d", t.round, pollSeconds))
		if data != nil {
			t.round = round
		}
		if data != nil || err != nil {
			return data, err
		}
	}
}

// newest asks for one byte of the release, since only its round is wanted.
func (t *gatewayTransport) newest(ctx context.Context, after int64) (int64, error) {
	response, err := t.do(ctx, http.MethodGet, fmt.Sprintf("%s?after=%d&wait=0", gatewayapi.ModelPath, after), http.Header{"Range": {"bytes=0-0"}}, nil)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		return after, nil
	}
	return strconv.ParseInt(response.Header.Get(gatewayapi.RoundHeader), 10, 64)
}

var errStalled = errors.New("the gateway has gone silent")

// watchedReader gives each read the whole of stallTimeout.
type watchedReader struct {
	io.Reader
	stall *time.Timer
}

func (w watchedReader) Read(into []byte) (int, error) {
	w.stall.Reset(stallTimeout)
	return w.Reader.Read(into)
}

// get gives nil if no release came in time.
func (t *gatewayTransport) get(ctx context.Context, d *download, query string) (_ []byte, round int64, _ error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	defer stall.Stop()
	header := http.Header{}
	if d.partial.Len() > 0 && d.etag != "" {
		header.Set("Range", fmt.Sprintf("bytes=%d-", d.partial.Len()))
		header.Set("If-Range", d.etag)
	}
	response, err := t.do(ctx, http.MethodGet, gatewayapi.ModelPath+"?"+query, header, nil)
	if refusal, is := errors.AsType[*Error](err); is && refusal.Status == http.StatusRequestedRangeNotSatisfiable {
		d.partial.Reset()
		return nil, 0, passingError{error: err}
	} else if err != nil {
		return nil, 0, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		return nil, 0, nil
	}
	round, err = strconv.ParseInt(response.Header.Get(gatewayapi.RoundHeader), 10, 64)
	if err != nil {
		return nil, 0, fmt.Errorf("the answer has no %s header, so it is not a gateway's", gatewayapi.RoundHeader)
	}
	if response.StatusCode != http.StatusPartialContent {
		d.partial.Reset()
	}
	d.etag = response.Header.Get("ETag")
	// The length is only a claim, so a huge one is not taken up at once.
	d.partial.Grow(int(min(max(response.ContentLength, 0), 1<<30)) + bytes.MinRead)
	if _, err := d.partial.ReadFrom(watchedReader{response.Body, stall}); err != nil {
		return nil, 0, passingError{error: err}
	}
	data := d.partial.Bytes()
	d.partial = bytes.Buffer{}
	return data, round, nil
}
