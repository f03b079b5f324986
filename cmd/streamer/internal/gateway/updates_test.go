package gateway_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/cmd/streamer/internal/gateway"
	"github.com/fedstreamer/streamer/internal/format/arrowipc"
	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/pipeline"
	"github.com/fedstreamer/streamer/schemas"
	"github.com/fedstreamer/streamer/sources/convert"
)

func TestReceiptsTellEachDeviceItsOwnFate(t *testing.T) {
	r := newRig(t, filled(0, 2), "rounds: {goal: 2}")
	a, b, c := r.device("a"), r.device("b"), r.device("c")
	first, again := a.send(update(1, 2)).accepted(), a.send(update(1, 100)).accepted()
	assert.Equal(t, "waiting", a.fate(first))
	r.Run()
	assert.Equal(t, "waiting", a.fate(first))
	assert.Equal(t, "rejected 1 duplicate", a.fate(again))

	rows := b.send(from("b", update(1, 8)), update(2, 1)).accepted()
	r.Run()
	late := c.send(update(1, 100)).accepted()
	r.Run()
	assert.Equal(t, filled(5, 2), r.Newest().Model)

	other := rigOn(t, r.Project)
	assert.Equal(t, "counted 1", other.device("a").fate(first))
	assert.Equal(t, "counted 1", b.fate(rows))
	assert.Equal(t, "waiting", b.get(rows.Header.Get("Location")+"?row=1").field("status"))
	assert.Equal(t, "rejected 1 late", c.fate(late))
	for _, stranger := range []device{c, other.device("c")} {
		stranger.get(first.Header.Get("Location")).refused(http.StatusNotFound, "not_found", "no update")
	}
	for _, receipt := range []string{"0-999999", "99-0", "x", "-1-1"} {
		a.get("/v1/receipts/" + receipt).is(http.StatusNotFound)
	}
}

func zipped(t *testing.T, data []byte) []byte {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err := writer.Write(data)
	require.NoError(t, errors.Join(err, writer.Close()))
	return compressed.Bytes()
}

func TestJSONWithItsOwnColumnNames(t *testing.T) {
	r := newRig(t, filled(0, 2), "rounds: {goal: 2}")
	r = rigOn(t, r.Project, "source.columns={client_id: device, weight: n}")
	mapped := func(c *pipeline.Config) { c.Columns = convert.Columns{ClientID: "device", Weight: "n"} }
	a, body := r.device("a"), []byte(`{"Device": "a", "n": 3, "w": [4, 4]}`)
	a.post("/v1/updates", []byte(`{"device": "b", "w": [1, 1]}`)).refused(http.StatusForbidden, "forbidden", "another client")
	first := a.with("Content-Encoding", "gzip").post("/v1/updates", zipped(t, body)).accepted()
	r.device("b").post("/v1/updates", []byte(`[{"w": [8, 8]}]`)).accepted()
	r.Run(mapped)
	again := a.post("/v1/updates", body).accepted()
	r.Run(mapped)
	assert.Equal(t, filled(5, 2), r.Newest().Model)
	assert.Equal(t, "counted 1", a.fate(first))
	assert.Contains(t, a.fate(again), "duplicate", "the gateway has named the body")

	rigOn(t, r.Project).device("a").post("/v1/updates", []byte(`{"device": "b", "w": [1, 1]}`)).
		refused(http.StatusForbidden, "forbidden", "another client")
	other := r.Config("source.columns={client_id: n}")
	_, err := gateway.Open(r.Context, other, r.Logger())
	assert.ErrorContains(t, err, "source.columns: has changed")
}

func TestBadUpdatesAreRefusedAtOnceAndNeverStored(t *testing.T) {
	r := newRig(t, filled(0, 2), "rounds: {goal: 1}", "gateway.max_body=2MB")
	a, sound := r.device("a"), encode(t, update(1, 1))
	bomb, err := os.ReadFile("../../../../schemas/testdata/pyarrow/cases/long_zstd.arrow")
	require.NoError(t, err)

	a.post("/v1/updates", nil).refused(http.StatusBadRequest, "malformed", "empty")
	a.post("/v1/updates", []byte(`{"w": [1, 2}`)).refused(http.StatusBadRequest, "malformed", "JSON")
	a.post("/v1/updates", []byte(`{"w": [1, 2], "update_id": null}`)).refused(http.StatusBadRequest, "schema", "null update_id")
	a.post("/v1/updates", zipped(t, sound)[:40]).refused(http.StatusBadRequest, "malformed", "gzip")
	a.post("/v1/updates", zipped(t, make([]byte, 3e6))).refused(http.StatusRequestEntityTooLarge, "too_large", "2000000")
	a.post("/v1/updates", append([]byte{0}, sound...)).refused(http.StatusBadRequest, "malformed", "Schema Registry")
	a.post("/v1/updates", sound[:len(sound)-20]).refused(http.StatusBadRequest, "malformed", "cut short")
	a.send(update(1, float32(math.NaN()))).refused(http.StatusBadRequest, "non_finite", `"w"`)
	a.send(update(1, 1), update(2, float32(math.Inf(1)))).refused(http.StatusBadRequest, "non_finite", "row 1")
	a.send(schemas.ClientUpdate{Variables: filled(1, 3)}).refused(http.StatusBadRequest, "schema", "shape")
	a.send(schemas.ClientUpdate{Variables: filled(1, 2), Weight: new(-1.0)}).refused(http.StatusBadRequest, "bad_weight", "")
	a.send(from("b", update(1, 1))).refused(http.StatusForbidden, "forbidden", "another client")
	a.send(from("a", update(1, 1)), from("b", update(1, 1))).refused(http.StatusForbidden, "forbidden", "row 1")
	a.send(schemas.ClientUpdate{UpdateID: "x", Variables: filled(1, 2)}, update(0, 1)).refused(http.StatusBadRequest, "schema", "null update_id")

	huge := make([]byte, 3e6)
	a.post("/v1/updates", huge).refused(http.StatusRequestEntityTooLarge, "too_large", "2000000")
	a.do(http.MethodPost, "/v1/updates", io.MultiReader(bytes.NewReader(huge))).refused(http.StatusRequestEntityTooLarge, "too_large", "2000000")
	rigOn(t, r.Project, "gateway.max_body=10KB").device("a").post("/v1/updates", bomb).refused(http.StatusRequestEntityTooLarge, "too_large", "decompresses")

	summary := r.Run()
	assert.Zero(t, summary.Admitted)
	assert.Empty(t, summary.Rejected)
}

func TestWithNoInitialModelTheReleaseGivesTheShapes(t *testing.T) {
	r := newRig(t, nil, "rounds: {goal: 1}\nmodel: {variables: [{match: mask, sync: none}]}")
	a, masked := r.device("a"), update(1, 1)
	a.send(update(1, float32(math.NaN()))).refused(http.StatusBadRequest, "non_finite", `"w"`)
	masked.Variables["mask"] = schemas.Scalar(math.Inf(-1))
	a.send(masked).accepted()
	misfit := a.send(schemas.ClientUpdate{Variables: filled(1, 3)}).accepted()
	r.Run()
	assert.Equal(t, "rejected 2 schema", a.fate(misfit))
	detail := a.get(misfit.Header.Get("Location")).field("detail")
	assert.Contains(t, detail, "shape")
	assert.NotContains(t, detail, "client", "only the operator may learn who set the schema")
	a.get("/v1/model?wait=100").is(http.StatusOK)
	a.send(schemas.ClientUpdate{Variables: filled(1, 3)}).refused(http.StatusBadRequest, "schema", "shape")
}

func TestRetryCountsOnceWithNoRoundAndNoUpdateID(t *testing.T) {
	const length = 600_000
	r := newRig(t, filled(0, length), "rounds: {goal: 1}")
	a, large := r.device("a"), schemas.ClientUpdate{Variables: filled(3, length)}
	first := a.send(large).accepted()
	r.Run()
	retry := rigOn(t, r.Project).device("a").send(large).accepted()
	fresh := a.send(schemas.ClientUpdate{Variables: filled(4, length)}).accepted()
	r.Run()
	assert.Equal(t, []string{"counted 1", "rejected 2 duplicate", "counted 2"}, []string{a.fate(first), a.fate(retry), a.fate(fresh)})
	assert.True(t, bytes.Equal(filled(4, length)["w"].Data, r.Newest().Model["w"].Data))
}

func TestRetryCountsOnceInAWindow(t *testing.T) {
	r := newRig(t, nil, "rounds: {window: 24h}\nqueries: [{name: rows, select: [count]}]")
	a, row := r.device("a"), schemas.ClientUpdate{Round: 1, Variables: schemas.Model{"x": schemas.Scalar(math.NaN())}}
	var timed bytes.Buffer
	require.NoError(t, arrowipc.AppendCounter(&timed, encode(t, row, row), "time", time.Now().Unix(), 0))
	first, retry := a.post("/v1/updates", timed.Bytes()).accepted(), a.post("/v1/updates", timed.Bytes()).accepted()
	assert.EqualValues(t, 2, r.Run().Admitted)
	assert.Equal(t, []string{"counted 1", "rejected 1 duplicate"}, []string{a.fate(first), a.fate(retry)})
}

func TestUploadResumesThroughAnotherInstance(t *testing.T) {
	const length = 600_000
	r := newRig(t, filled(0, length), "rounds: {goal: 1}")
	whole := encode(t, schemas.ClientUpdate{Round: 1, Variables: filled(7, length)})
	pieces := slices.Collect(slices.Chunk(whole, gatewayapi.MaxPartSize))
	last, first := r.device("a").part(pieces[2]), r.device("a").part(pieces[0])
	r.stop()

	a := rigOn(t, r.Project).device("a")
	sent := a.join(whole, first, a.part(pieces[1]), last).accepted()
	r.Run()
	assert.Equal(t, "counted 1", a.fate(sent))
	assert.True(t, bytes.Equal(filled(7, length)["w"].Data, r.Newest().Model["w"].Data))
}

func TestPartsCannotCarryWhatOneRequestCouldNot(t *testing.T) {
	r := newRig(t, filled(0, 2), "rounds: {goal: 1}")
	a, b := r.device("a"), r.device("b")
	split := func(d device, whole []byte) []string { return []string{d.part(whole[:100]), d.part(whole[100:])} }
	honest, forged := encode(t, from("a", update(1, 1))), encode(t, from("b", update(1, 1)))
	parts := split(a, honest)

	a.join(forged, split(a, forged)...).refused(http.StatusForbidden, "forbidden", "another client")
	a.join(honest, split(a, forged)...).refused(http.StatusBadRequest, "bad_request", "SHA-256")
	a.join(honest, parts[1], parts[0]).refused(http.StatusBadRequest, "bad_request", "order")
	a.join(honest[:150], parts...).refused(http.StatusBadRequest, "bad_request", "more than")
	a.join(honest, parts[0], parts[0]).refused(http.StatusBadRequest, "bad_request", "repeated")
	a.join(honest, parts[0], "0"+parts[0]).refused(http.StatusBadRequest, "bad_request", "repeated")
	a.join(honest).refused(http.StatusBadRequest, "bad_request", "parts must")
	a.join(honest, parts[0], "1-5000").refused(http.StatusGone, "part_gone", "part 2")
	b.join(honest, parts...).refused(http.StatusGone, "part_gone", "part 1")
	a.post("/v1/uploads", []byte("parts")).refused(http.StatusBadRequest, "bad_request", "JSON")
	a.post("/v1/uploads", []byte(`{"parts":["0-0"],"size":1000000000000,"sha256":"`+strings.Repeat("0", 64)+`"}`)).is(http.StatusRequestEntityTooLarge)
	a.post("/v1/parts", nil).refused(http.StatusBadRequest, "bad_request", "empty")
	a.post("/v1/parts", make([]byte, gatewayapi.MaxPartSize+1)).is(http.StatusRequestEntityTooLarge)

	summary := r.Run()
	assert.Zero(t, summary.Admitted+int64(summary.Unfinished))
	assert.Empty(t, summary.Rejected)
}

func TestWithPrivacyAStampsLayoutCountsAsLittleAsInThePipeline(t *testing.T) {
	r := newRig(t, filled(0, 2), "rounds: {goal: 100}", "model.updates=deltas", "aggregate.clip.norm=1",
		"privacy={noise_multiplier: 2, epsilon: 8, delta: 1e-6, secret_file: noise}")
	body := `//streamer {"decimal":"point"}` + "\n" + `{"round": "1,000", "w": [1, 1]}`
	r.device("a").post("/v1/updates", []byte(body)).refused(http.StatusBadRequest, "schema", "decimals or thousands")
}
