package client

import (
	"bytes"
	"context"
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/hpke"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/format/masking"
	"github.com/fedstreamer/streamer/internal/format/plan"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/internal/testkit/kafkatest"
	"github.com/fedstreamer/streamer/pipeline/devices"
	"github.com/fedstreamer/streamer/schemas"
)

// leader is a gateway that says what a test has it say, and holds the helper's key too.
type leader struct {
	*testing.T
	task   *masking.Task
	key    hpke.PrivateKey
	config GatewayConfig

	mu sync.Mutex
	// Release r has w = [r, r], unless release is set.
	newest  int64
	release func(round int64) (int64, schemas.Model)
	updates string
	secure  bool
	tasks   []plan.Answer
	// failures is how many updates are answered with 503.
	failures int
	posted   map[string][][]byte
}

func modelOf(w0, w1 float32) schemas.Model {
	return schemas.Model{"w": schemas.NewTensor([]float32{w0, w1}), "steps": schemas.Scalar(int64(77))}
}

func newLeader(t *testing.T, change func(*masking.Task)) *leader {
	key, err := hpke.DHKEM(ecdh.X25519()).GenerateKey()
	require.NoError(t, err)
	l := &leader{T: t, key: key, posted: map[string][][]byte{}, task: &masking.Task{
		Version: masking.Version, Name: "t", Variables: []masking.Variable{{Name: "w", Shape: []int{2}}}, RingBits: 32, StepExponent: -20,
		Clip: 64, MaxWeight: 4, MinBatch: 2, MaxBatch: 10, HelperKey: key.PublicKey().Bytes(),
	}}
	if change != nil {
		change(l.task)
	}
	server := httptest.NewServer(l)
	t.Cleanup(server.Close)
	l.config = GatewayConfig{URL: server.URL, ClientID: "a", Task: saveJSON(t, l.task)}
	return l
}

func saveJSON(t *testing.T, value any) string {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "file.json")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func (l *leader) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	l.posted[r.URL.Path] = append(l.posted[r.URL.Path], body)
	switch {
	case r.URL.Path == gatewayapi.ModelPath:
		round, err := strconv.ParseInt(r.URL.Query().Get("round"), 10, 64)
		if err != nil {
			round = l.newest
		}
		model := modelOf(float32(round), float32(round))
		if l.release != nil {
			round, model = l.release(round)
		}
		w.Header().Set(gatewayapi.RoundHeader, fmt.Sprint(round))
		_ = schemas.Instructions{Updates: l.updates, Secure: l.secure}.WriteRelease(w, round, map[string]any{"model": schemas.Nest(model)})
	case r.URL.Path == gatewayapi.CheckInPath:
		task := plan.Answer{Kind: devices.Done}
		if len(l.tasks) > 0 && !bytes.Contains(body, []byte(plan.Note)) {
			task, l.tasks = l.tasks[0], l.tasks[1:]
		}
		_ = json.NewEncoder(w).Encode(task)
	case l.failures > 0:
		l.failures--
		w.WriteHeader(http.StatusServiceUnavailable)
	default:
		_, _ = io.WriteString(w, "{}")
	}
}

func (l *leader) device(releases ...int64) *Client {
	device, err := NewGateway(l.config)
	require.NoError(l, err)
	l.Cleanup(func() { require.NoError(l, device.Close()) })
	for _, round := range releases {
		_, err := device.Fetch(l.Context(), round)
		require.NoError(l, err)
	}
	return device
}

func (l *leader) received() [][]byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.posted[gatewayapi.UpdatesPath]
}

// unmask gives an update's report, and its change divided by its share of the largest weight.
func (l *leader) unmask(body []byte) (_ masking.Report, change []float64, share float64) {
	reader, err := ipc.NewReader(bytes.NewReader(body))
	require.NoError(l, err)
	defer reader.Release()
	var columns []string
	for _, field := range reader.Schema().Fields() {
		columns = append(columns, field.Name)
	}
	require.ElementsMatch(l, []string{"client_id", "update_id", "round", "model"}, columns)

	var update schemas.Update
	decoder := schemas.NewDecoder()
	_, err = decoder.Decode(nil, body)
	require.NoError(l, err)
	require.NoError(l, decoder.Row(0, &update))
	require.Equal(l, []string{masking.Column}, update.Columns.Variables)
	report, err := l.task.ReportOf(&update)
	require.NoError(l, err)
	seed, err := masking.NewSealer(l.task).Open(report, l.key)
	require.NoError(l, err)
	masked, vector := l.task.VectorOf(update.Variables[0].Data), l.task.NewVector()
	vector.AddMask(seed)
	for i := range l.task.Words() {
		vector.Set(i, masked.At(i)-vector.At(i))
	}
	change, share, plausible := l.task.Decode(vector, 1)
	require.True(l, plausible)
	for i := range change {
		change[i] /= share
	}
	return report, change, share
}

func TestEveryKindOfUpdateIsMaskedAsTheSameChange(t *testing.T) {
	for _, ring := range []int{32, 64} {
		for kind, variables := range map[string]schemas.Model{"values": modelOf(4, 1), "deltas": modelOf(1, -2), "gradients": modelOf(-1, 2)} {
			l := newLeader(t, func(task *masking.Task) { task.RingBits = ring })
			l.updates = kind
			device := l.device(3)
			for _, update := range []schemas.ClientUpdate{{Round: 4, Kind: kind}, {}} {
				update.Variables, update.Weight, update.Metrics = variables, new(2.0), map[string]float64{"loss": 1}
				_, err := device.Send(t.Context(), update)
				require.NoError(t, err)
			}
			require.Len(t, l.received(), 2)
			for _, body := range l.received() {
				report, change, share := l.unmask(body)
				assert.Equal(t, []float64{1, -2}, change, kind)
				assert.InDelta(t, 0.5, share, 0)
				assert.EqualValues(t, 4, report.Round)
				assert.Equal(t, masking.ModelDigest(modelOf(3, 3)), report.Model())
			}
		}
	}
}

func TestAPinnedDeviceSendsNothingInTheClearWhateverItIsAsked(t *testing.T) {
	l := newLeader(t, nil)
	for i, kind := range []string{"values", "deltas", "gradients", "rows", ""} {
		l.tasks = append(l.tasks,
			plan.Answer{Kind: devices.Train, ID: int64(2*i + 1), Release: 3, Round: 4, Updates: kind, AsValues: []string{"w"}, Config: []byte(`{"secure": false}`)},
			plan.Answer{Kind: devices.Evaluate, ID: int64(2*i + 2), Release: 3})
	}
	device, measures := l.device(), Measures{Weight: 3, Metrics: map[string]float64{"loss": 1}}
	evaluate := func(context.Context, schemas.Model, devices.Task) (Measures, error) { return measures, nil }
	_, err := device.Work(t.Context(), Device{Evaluate: evaluate, Train: func(_ context.Context, model schemas.Model, _ devices.Task) (schemas.Model, Measures, error) {
		copy(model["w"].Data, modelOf(4, 1)["w"].Data)
		return model, measures, nil
	}})
	require.NoError(t, err)
	require.Len(t, l.received(), 5)
	for _, body := range l.received() {
		_, change, _ := l.unmask(body)
		assert.Equal(t, []float64{1, -2}, change)
	}
	_, err = device.Work(t.Context(), Device{Evaluate: evaluate})
	require.ErrorIs(t, err, errClearReport)
	require.ErrorIs(t, device.Report(t.Context(), schemas.ClientUpdate{Round: 3, Metrics: measures.Metrics}), errClearReport)
	assert.Empty(t, l.posted[gatewayapi.EvaluationsPath])
}

func TestADeviceWithNoTaskSendsNothingToASecurePipeline(t *testing.T) {
	l := newLeader(t, nil)
	l.config.Task, l.secure = "", true
	_, err := l.device(3).Send(t.Context(), schemas.ClientUpdate{Round: 4, Variables: modelOf(1, 2)})
	require.ErrorIs(t, err, ErrNeedsTask)

	trained := 0
	device := Device{Train: func(_ context.Context, model schemas.Model, _ devices.Task) (schemas.Model, Measures, error) {
		trained++
		return model, Measures{}, nil
	}}
	l.tasks = []plan.Answer{{Kind: devices.Train, ID: 1, Release: 3, Round: 4, Secure: true}}
	_, err = l.device().Work(t.Context(), device)
	require.ErrorIs(t, err, ErrNeedsTask)
	assert.Zero(t, trained)
	assert.Empty(t, l.received())

	// The pipeline has dropped secure aggregation since that release.
	l.tasks = []plan.Answer{{Kind: devices.Train, ID: 2, Release: 3, Round: 4}}
	_, err = l.device(3).Work(t.Context(), device)
	require.NoError(t, err)
	assert.Len(t, l.received(), 1)
}

func TestAChangeThatIsNotFiniteOnlyCostsItsTask(t *testing.T) {
	l := newLeader(t, nil)
	l.tasks = []plan.Answer{{Kind: devices.Train, ID: 1, Round: 1}}
	_, err := l.device().Work(t.Context(), Device{Train: func(context.Context, schemas.Model, devices.Task) (schemas.Model, Measures, error) {
		return modelOf(1, float32(math.NaN())), Measures{}, nil
	}})
	require.NoError(t, err)
	assert.Empty(t, l.received())
}

func TestRetriesAndResendsRepeatTheBytes(t *testing.T) {
	l := newLeader(t, nil)
	l.failures = 1
	device := l.device(0)
	for _, id := range []string{"mine", "other", "mine", "", ""} {
		_, err := device.Send(t.Context(), schemas.ClientUpdate{UpdateID: id, Round: 1, Variables: modelOf(1, 2)})
		require.NoError(t, err)
	}
	var firsts []int
	seen := map[string]int{}
	for i, body := range l.received() {
		assert.NotContains(t, string(body), "other")
		if _, has := seen[string(body)]; !has {
			seen[string(body)] = i
		}
		firsts = append(firsts, seen[string(body)])
	}
	assert.Equal(t, []int{0, 0, 2, 0, 4, 5}, firsts)
}

func TestAResendThatIsNoLongerKeptIsRefused(t *testing.T) {
	var s sent
	large := schemas.ClientUpdate{Variables: schemas.Model{masking.Column: {Data: make([]byte, maxSentBytes+1)}}}
	for _, id := range []string{"old", "new"} {
		_, err := s.add(sentName{id: id}, large)
		require.NoError(t, err)
	}
	_, _, err := s.find(sentName{id: "old"})
	require.ErrorIs(t, err, errForgotten)
	_, found, err := s.find(sentName{id: "new"})
	require.NoError(t, err)
	assert.True(t, found)
}

func TestTheDiscountFollowsTheNewestReleaseUpToTheTasksLimit(t *testing.T) {
	for newest, want := range map[int64]float64{2: 12, 5: 6, 1 << 40: 4} {
		l := newLeader(t, func(task *masking.Task) { task.Discount, task.MaxStaleness = true, 8 })
		l.newest = newest
		_, err := l.device(2).Send(t.Context(), schemas.ClientUpdate{Round: 3, Kind: "deltas", Variables: modelOf(12, 0)})
		require.NoError(t, err)
		_, change, _ := l.unmask(l.received()[0])
		assert.Equal(t, []float64{want, 0}, change)
	}
}

func TestALargeStaleUpdateIsMaskedOverKafka(t *testing.T) {
	const elements = 300_000
	l := newLeader(t, func(task *masking.Task) {
		task.Discount, task.MaxStaleness, task.Variables[0].Shape = true, 8, []int{elements}
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	config := KafkaConfig{Cluster: kafkatest.Cluster(t), Name: kafkatest.Name(t), ClientID: "a", Task: l.config.Task}
	brokers, err := kafka.Dial(ctx, config.Cluster)
	require.NoError(t, err)
	defer brokers.Close()
	models, updates := config.Name+".model", config.Name+".updates"
	require.NoError(t, brokers.EnsureTopic(ctx, kafka.Topic{Name: models}))
	require.NoError(t, brokers.EnsureTopic(ctx, kafka.Topic{Name: updates}))
	publish := func(round int64) {
		_, err := brokers.ProduceValue(ctx, models, 0, fmt.Append(nil, round), fmt.Sprint(round), func(w io.Writer) error {
			return schemas.WriteRelease(w, round, map[string]any{"model": map[string]any{"w": schemas.Zeros(schemas.Float32, elements)}})
		})
		require.NoError(t, err)
	}
	device, err := NewKafka(ctx, config)
	require.NoError(t, err)
	defer device.Close()

	publish(0)
	_, err = device.Next(ctx)
	require.NoError(t, err)
	publish(3)
	trained := schemas.NewTensor(slices.Repeat([]float32{1.0 / 16}, elements))
	receipt, err := device.Send(ctx, schemas.ClientUpdate{Round: 1, Variables: schemas.Model{"w": trained}})
	require.NoError(t, err)
	assert.Positive(t, receipt.Offset, "it has several chunks")
	found, err := brokers.LastValue(ctx, updates, 0, func(value kafka.Value) error {
		_, change, _ := l.unmask(value.Data)
		assert.Equal(t, []float64{1.0 / 32}, slices.Compact(change))
		return nil
	})
	require.NoError(t, err)
	assert.True(t, found)
}

func TestTheSealCoversTheReleaseThatWasTrainedFrom(t *testing.T) {
	l := newLeader(t, nil)
	device := l.device(2, 3)
	update := schemas.ClientUpdate{Round: 3, Variables: modelOf(3, 3)}
	_, err := device.Send(t.Context(), update)
	require.NoError(t, err)
	report, change, _ := l.unmask(l.received()[0])
	assert.Equal(t, []float64{1, 1}, change)
	assert.Equal(t, masking.ModelDigest(modelOf(2, 2)), report.Model())

	l.release = func(round int64) (int64, schemas.Model) { return min(round, 3), modelOf(9, 9) }
	_, err = device.Send(t.Context(), update)
	require.ErrorContains(t, err, "two different models as release 2")
	_, err = device.Fetch(t.Context(), 3)
	require.ErrorContains(t, err, "two different models as release 3")
	_, err = l.device().Fetch(t.Context(), 4)
	require.ErrorContains(t, err, "the pipeline gave release 3")
	l.tasks = []plan.Answer{{Kind: devices.Train, ID: 1, Release: 1, Round: 4}}
	_, err = device.CheckIn(t.Context(), CheckIn{})
	require.ErrorContains(t, err, "round 4 from release 1")
	assert.Len(t, l.received(), 1)
}

func TestWhatDoesNotFitTheTaskIsNamed(t *testing.T) {
	l := newLeader(t, nil)
	device := l.device(0)
	for want, update := range map[string]schemas.ClientUpdate{
		"has not fetched release 6":     {Round: 7, Variables: modelOf(1, 1)},
		`lacks the task's variable "w"`: {},
		`no variable "v"`:               {Variables: schemas.Model{"v": schemas.Scalar(1.0)}},
		`not "rows"`:                    {Variables: modelOf(1, 1), Kind: "rows"},
		"the weight must be":            {Variables: modelOf(1, 1), Weight: new(-1.0)},
	} {
		_, err := device.Send(t.Context(), update)
		require.ErrorContains(t, err, want)
	}
	for want, w := range map[string]schemas.Tensor{"has shape [3]": schemas.Zeros(schemas.Float32, 3), "is int32": schemas.Zeros(schemas.Int32, 2)} {
		l.release = func(round int64) (int64, schemas.Model) { return round, schemas.Model{"w": w} }
		_, err := l.device().Next(t.Context())
		require.ErrorContains(t, err, `release 0 does not fit the task: "w" `+want)
	}
	assert.Empty(t, l.received())
}

func TestTheSealBindsTheClientThatTheCredentialNames(t *testing.T) {
	public, authority, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "by certificate"}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, authority)
	require.NoError(t, err)
	l := newLeader(t, func(task *masking.Task) { task.EnrolmentKey = masking.Bytes(public) })
	good := l.config
	for id, config := range map[string]GatewayConfig{
		"by token":       {Token: "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"sub": "by token"}`)) + ".c2ln"},
		"by certificate": {TLS: &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}}}}},
		"by enrolment":   {},
	} {
		config.URL, config.Task = good.URL, good.Task
		config.Enrolment = saveJSON(t, masking.Enrol(authority, id))
		l.config = config
		_, err := l.device(0).Send(t.Context(), schemas.ClientUpdate{Variables: modelOf(1, 1)})
		require.NoError(t, err)
		report, _, _ := l.unmask(l.received()[len(l.received())-1])
		assert.Equal(t, id, string(report.Client))

		config.Enrolment = saveJSON(t, masking.Enrol(authority, "another"))
		if _, err = NewGateway(config); id != "by enrolment" {
			require.ErrorContains(t, err, "the enrolment is not for this client id")
		}
	}
	_, err = NewGateway(good)
	require.ErrorContains(t, err, "needs its enrolment")
	_, err = NewGateway(GatewayConfig{URL: good.URL, Enrolment: l.config.Enrolment})
	require.ErrorContains(t, err, "needs a Task")
}
