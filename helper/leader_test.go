package helper

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/masking"
)

// leader plays the pipeline and its devices against a real helper.
type leader struct {
	t         testing.TB
	options   Options
	service   *Service
	task      *masking.Task
	authority ed25519.PrivateKey
	// masked holds what devices sent, by report.
	masked map[masking.Digest][]byte
}

// newLeader has batches of 3 to 5 reports that may be 2 rounds stale, unless a change says otherwise.
func newLeader(t testing.TB, changes ...func(*leader)) *leader {
	l := &leader{t: t, masked: map[masking.Digest][]byte{}}
	l.options = Options{Dir: filepath.Join(t.TempDir(), "helper"), RequestsPerSecond: 1e6}
	l.task = &masking.Task{
		Version: masking.Version, Name: "test", Variables: []masking.Variable{{Name: "w", Shape: []int{4}}},
		Clip: 1, MaxWeight: 1, Uniform: true, MinBatch: 3, MaxBatch: 5, MaxStaleness: 2,
	}
	key, err := Keygen(l.options.Dir)
	require.NoError(t, err)
	require.NoError(t, l.task.HelperKey.UnmarshalText([]byte(key)))
	for _, change := range changes {
		change(l)
	}
	if l.task.RingBits == 0 {
		require.NoError(t, l.task.Fit())
	}
	l.options.Task = marshal(t, l.task)
	l.start()
	return l
}

func private(settings masking.Privacy) func(*leader) {
	return func(l *leader) { l.task.Privacy = &settings }
}

func elements(count int) func(*leader) {
	return func(l *leader) { l.task.Variables[0].Shape = []int{count} }
}

func enrolled(l *leader) {
	l.authority = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	l.task.EnrolmentKey = masking.Bytes(l.authority.Public().(ed25519.PublicKey))
}

func marshal(t testing.TB, value any) []byte {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	return data
}

func (l *leader) start() {
	service, err := Open(l.options)
	require.NoError(l.t, err)
	l.t.Cleanup(func() { service.Close() })
	l.service = service
}

func (l *leader) stop() { require.NoError(l.t, l.service.Close()) }

func (l *leader) restart() {
	l.stop()
	l.start()
}

// report is that of a device that changes the first element by a quarter.
func (l *leader) report(client string, round int64, model masking.Digest) masking.Report {
	change := make([]float64, l.task.Elements())
	change[0] = 0.25
	vector, err := l.task.Encode(change, 1, 0)
	require.NoError(l.t, err)
	var enrolment masking.Enrolment
	if l.authority != nil {
		enrolment = masking.Enrol(l.authority, client)
	}
	report, err := masking.NewSealer(l.task).Mask(vector, client, round, model, &enrolment)
	require.NoError(l.t, err)
	l.masked[report.Hash()] = vector.Data
	return report
}

// reports has a client for each letter.
func (l *leader) reports(round int64, clients string) (reports []masking.Report) {
	for _, client := range clients {
		reports = append(reports, l.report(string(client), round, masking.Digest{}))
	}
	return reports
}

func (l *leader) request(round int64, reports []masking.Report) masking.Request {
	hash := l.task.Hash()
	return masking.Request{Task: hash[:], Round: round, Reports: reports}
}

func (l *leader) serve(request *http.Request) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	l.service.ServeHTTP(response, request)
	return response
}

func (l *leader) get(route string) *httptest.ResponseRecorder {
	return l.serve(httptest.NewRequest(http.MethodGet, route, nil))
}

func (l *leader) newPost(route string, request masking.Request) *http.Request {
	return httptest.NewRequest(http.MethodPost, route, bytes.NewReader(marshal(l.t, request)))
}

func (l *leader) post(route string, request masking.Request) *httptest.ResponseRecorder {
	return l.serve(l.newPost(route, request))
}

// reason is empty for an answer.
func (l *leader) reason(response *httptest.ResponseRecorder) masking.Reason {
	if response.Code == http.StatusOK {
		return ""
	}
	var refusal masking.Refusal
	require.NoError(l.t, json.Unmarshal(response.Body.Bytes(), &refusal))
	require.NotEmpty(l.t, refusal.Reason)
	require.NotEmpty(l.t, refusal.Detail)
	return refusal.Reason
}

func (l *leader) refused(reason masking.Reason, round int64, reports []masking.Report) {
	l.t.Helper()
	require.Equal(l.t, reason, l.reason(l.post(masking.BatchRoute, l.request(round, reports))))
}

func (l *leader) answered(round int64, reports []masking.Report) []byte {
	l.t.Helper()
	response := l.post(masking.BatchRoute, l.request(round, reports))
	require.Empty(l.t, l.reason(response))
	return response.Body.Bytes()
}

func (l *leader) seals(reports []masking.Report) (opened masking.Opened) {
	response := l.post(masking.SealsRoute, l.request(1, reports))
	require.Empty(l.t, l.reason(response))
	require.NoError(l.t, json.Unmarshal(response.Body.Bytes(), &opened))
	return opened
}

// unmask gives the sum of the reports' changes.
func (l *leader) unmask(reports []masking.Report, answer []byte) []float64 {
	require.Len(l.t, answer, l.task.VectorBytes())
	sum, masks := l.task.NewVector(), l.task.VectorOf(answer)
	for _, report := range reports {
		sum.Add(l.masked[report.Hash()])
	}
	for i := range l.task.Words() {
		sum.Set(i, sum.At(i)-masks.At(i))
	}
	changes, shares, plausible := l.task.Decode(sum, len(reports))
	require.True(l.t, plausible)
	require.EqualValues(l.t, len(reports), shares)
	return changes
}
