package gateway_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/gateway"
	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/testkit/pipelinetest"
	"github.com/fedstreamer/streamer/schemas"
)

const secret = "0123456789abcdef-the-tests-own-secret"

var filled = pipelinetest.Filled

// rig is a pipeline with a gateway that takes tokens.
type rig struct {
	*pipelinetest.Project
	t       *testing.T
	address string
	stop    func()
}

func newRig(t *testing.T, initial schemas.Model, settings string, overrides ...string) *rig {
	t.Parallel()
	return rigOn(t, pipelinetest.New(t, initial, settings), overrides...)
}

// serve runs a gateway until stop is called or the test ends, and gives its host:port.
func serve(t *testing.T, p *pipelinetest.Project, overrides ...string) (address string, stop func()) {
	server, err := gateway.Open(p.Context, p.Config(overrides...), p.Logger())
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(p.Context)
	served := make(chan error)
	go func() { served <- errors.Join(server.Serve(ctx, listener), server.Close()) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-served; err != nil {
			t.Error("the gateway failed:", err)
		}
	})
	t.Cleanup(stop)
	return listener.Addr().String(), stop
}

// rigOn starts another gateway for a project.
func rigOn(t *testing.T, project *pipelinetest.Project, overrides ...string) *rig {
	project.Write("secret", secret)
	r := &rig{Project: project, t: t}
	r.address, r.stop = serve(t, project, append([]string{"gateway.secret_file=secret"}, overrides...)...)
	return r
}

func (r *rig) token(pipeline, client string, lifetime time.Duration) string {
	tokens, err := gateway.LoadTokens(pipeline, r.Path("secret"))
	require.NoError(r.t, err)
	token, err := tokens.Issue(client, time.Now().Add(lifetime))
	require.NoError(r.t, err)
	return token
}

func (r *rig) device(client string) device { return r.bearer(r.token(r.Name, client, time.Hour)) }

func (r *rig) bearer(token string) device {
	return device{t: r.t, url: "http://" + r.address, http: http.DefaultClient}.with("Authorization", "Bearer "+token)
}

// device makes requests, and holds every answer against docs/openapi.yaml.
type device struct {
	t      *testing.T
	url    string
	http   *http.Client
	header http.Header
}

func (d device) with(name, value string) device {
	d.header = d.header.Clone()
	if d.header == nil {
		d.header = http.Header{}
	}
	d.header.Set(name, value)
	return d
}

type answer struct {
	*http.Response
	t    *testing.T
	body []byte
}

func (d device) do(method, path string, body io.Reader) answer {
	d.t.Helper()
	request, err := http.NewRequestWithContext(d.t.Context(), method, d.url+path, body)
	require.NoError(d.t, err)
	if d.header != nil {
		request.Header, request.Host = d.header.Clone(), d.header.Get("Host")
	}
	response, err := d.http.Do(request)
	require.NoError(d.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(d.t, err)
	checkAgainstSpec(d.t, response, data)
	return answer{response, d.t, data}
}

func (d device) get(path string) answer { return d.do(http.MethodGet, path, nil) }

func (d device) post(path string, body []byte) answer {
	return d.do(http.MethodPost, path, bytes.NewReader(body))
}

func (d device) send(updates ...schemas.ClientUpdate) answer {
	return d.post("/v1/updates", encode(d.t, updates...))
}

func (d device) part(data []byte) string {
	return d.post("/v1/parts", data).is(http.StatusCreated).field("part")
}

func (d device) join(whole []byte, parts ...string) answer {
	body, err := json.Marshal(gatewayapi.Upload{Parts: parts, Size: int64(len(whole)), SHA256: fmt.Sprintf("%x", sha256.Sum256(whole))})
	require.NoError(d.t, err)
	return d.post("/v1/uploads", body)
}

func (d device) fate(sent answer) string {
	fate := d.get(sent.Header.Get("Location")).is(http.StatusOK)
	return strings.TrimSpace(fate.field("status") + " " + fate.field("round") + " " + fate.field("reason"))
}

func (a answer) is(status int) answer {
	a.t.Helper()
	require.Equal(a.t, status, a.StatusCode, "%.300s", a.body)
	return a
}

func (a answer) accepted() answer {
	a.t.Helper()
	return a.is(http.StatusAccepted)
}

func (a answer) refused(status int, reason, detail string) answer {
	a.t.Helper()
	require.Equal(a.t, reason, a.is(status).field("reason"), "%s", a.body)
	require.Contains(a.t, a.field("detail"), detail)
	return a
}

func (a answer) field(name string) string {
	var fields map[string]any
	require.NoError(a.t, json.Unmarshal(a.body, &fields))
	if fields[name] == nil {
		return ""
	}
	return fmt.Sprint(fields[name])
}

func encode(t *testing.T, updates ...schemas.ClientUpdate) []byte {
	data, err := schemas.EncodeUpdates(updates...)
	require.NoError(t, err)
	return data
}

// update has no client_id, and a w of two elements.
func update(round int64, value float32) schemas.ClientUpdate {
	return schemas.ClientUpdate{Round: round, Variables: filled(value, 2)}
}

func from(client string, u schemas.ClientUpdate) schemas.ClientUpdate {
	u.ClientID = client
	return u
}

var spec = sync.OnceValues(func() (*openapi3.T, error) {
	openapi3filter.RegisterBodyDecoder(gatewayapi.ArrowType, openapi3filter.FileBodyDecoder)
	loader := openapi3.NewLoader()
	document, err := loader.LoadFromFile("../../../../docs/openapi.yaml")
	if err != nil {
		return nil, err
	}
	return document, document.Validate(loader.Context)
})

func checkAgainstSpec(t *testing.T, response *http.Response, body []byte) {
	t.Helper()
	document, err := spec()
	require.NoError(t, err)
	request, path := response.Request, response.Request.URL.Path
	if strings.HasPrefix(path, gatewayapi.ReceiptsPath) {
		path = gatewayapi.ReceiptsPath + "{receipt}"
	}
	item := document.Paths.Value(path)
	require.NotNil(t, item, "the specification lacks %s", path)
	route := &routers.Route{Spec: document, Path: path, PathItem: item, Method: request.Method, Operation: item.GetOperation(request.Method)}
	require.NoError(t, openapi3filter.ValidateResponse(t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: &openapi3filter.RequestValidationInput{Request: request, Route: route},
		Status:                 response.StatusCode, Header: response.Header, Body: io.NopCloser(bytes.NewReader(body)),
		Options: &openapi3filter.Options{IncludeResponseStatus: true},
	}))
}
