package registry_test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/internal/format/cell"
	"github.com/fedstreamer/streamer/internal/format/recordschema"
	"github.com/fedstreamer/streamer/internal/testkit/celltest"
	"github.com/fedstreamer/streamer/sources"
	"github.com/fedstreamer/streamer/sources/registry"
)

// sample is what the serializers of confluent-kafka registered and wrote.
type sample struct {
	Schemas  []map[string]any
	Subjects map[string][]int
	Records  map[string][][]byte
	requests atomic.Int64
}

func readSample(t *testing.T) (s *sample) {
	data, err := os.ReadFile("testdata/confluent_kafka.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &s))
	return s
}

func (s *sample) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.requests.Add(1)
	var answer any
	path := strings.Split(strings.TrimPrefix(r.URL.EscapedPath(), "/api/"), "/")
	number, _ := strconv.Atoi(path[len(path)-1])
	versions := s.Subjects[strings.ReplaceAll(path[1], "%2F", "/")]
	switch {
	case path[0] == "schemas" && number <= len(s.Schemas):
		answer = s.Schemas[number-1]
	case len(path) == 3 && versions != nil:
		answer = []int{1, 2, 3, 4}[:len(versions)]
	case len(path) == 4 && number <= len(versions):
		version := maps.Clone(s.Schemas[versions[number-1]-1])
		version["id"], answer = versions[number-1], version
	default:
		w.WriteHeader(http.StatusNotFound)
		answer = map[string]int{"error_code": 40403}
	}
	_ = json.NewEncoder(w).Encode(answer)
}

func clientOf(t *testing.T, handler http.Handler, subjects ...string) *registry.Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := registry.New(registry.Config{URL: server.URL + "/api/", Subjects: subjects})
	require.NoError(t, err)
	return client
}

func TestRecordsOfConfluentsSerializers(t *testing.T) {
	const at = "2026-03-14T09:58:01.234567"
	first := "device='a' at=" + at + "Z level='WARN' ms=1.5 retries=-3 price=-1225e-2 place/region='åland'"
	second := "device='b' at=" + at + "Z level='INFO' retries=0 price=0e-2 place/region=''"
	asJSON := strings.NewReplacer(at+"Z", "'"+at+"+00:00'", "-1225e-2", "-12.25", "0e-2", "0.0")
	s := readSample(t)
	client := clientOf(t, s)
	for name, want := range map[string][]string{
		"avro": {first, second}, "protobuf": {first, second}, "json": {asJSON.Replace(first), asJSON.Replace(second)},
		"avro, second version": {"tags=[0][] " + first, "tags=[0][] " + second},
	} {
		var rows cell.Rows
		for _, record := range s.Records[name] {
			id, framed := recordschema.ID(record)
			require.True(t, framed)
			schema, err := client.Schema(t.Context(), "events", id)
			require.NoError(t, err)
			read, err := recordschema.Schema(schema).Framed()
			require.NoError(t, err)
			require.NoError(t, read(new(recordschema.Scratch), record[recordschema.FrameSize:], &rows))
		}
		assert.Equal(t, want, celltest.Spell(&rows), name)
	}
}

func TestAListingAsksForEachVersionOnce(t *testing.T) {
	s := readSample(t)
	client := clientOf(t, s, "geo/place.proto", "no-such-subject")
	for _, requests := range []int64{8, 11} {
		ids, err := client.IDs(t.Context(), "events")
		require.NoError(t, err)
		assert.Equal(t, []int32{3, 5, 6, 7, 4}, ids)
		assert.Equal(t, requests, s.requests.Load())
	}
}

func TestOnlyAWorkingRegistrySaysThatAnIDIsUnknown(t *testing.T) {
	for _, test := range []struct {
		status int
		body   string
		want   error
	}{
		{404, `{"error_code": 40403}`, registry.ErrUnknown},
		{404, `{"error_code": 404}`, sources.ErrUnavailable},
		{404, `<html>`, sources.ErrUnavailable},
		{401, ``, sources.ErrUnavailable},
		{403, ``, sources.ErrUnavailable},
		{429, ``, sources.ErrUnavailable},
		{500, `{"error_code": 50001}`, sources.ErrUnavailable},
		{200, `<html>`, sources.ErrUnavailable},
		{200, `{}`, sources.ErrUnavailable},
		{200, `{"schema": "` + strings.Repeat("a", 5<<20), registry.ErrUnusable},
	} {
		client := clientOf(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(test.status)
			fmt.Fprint(w, test.body)
		}))
		_, err := client.Schema(t.Context(), "events", 1)
		require.ErrorIs(t, err, test.want, "%d %.40s", test.status, test.body)
	}
}

func TestAnotherTeamsSchemaIsUnknown(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("/", readSample(t))
	mux.HandleFunc("/api/schemas/ids/1", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	_, err := clientOf(t, mux).Schema(t.Context(), "events", 1)
	require.ErrorIs(t, err, registry.ErrUnknown)
}

func TestReferencesAreBounded(t *testing.T) {
	var requests atomic.Int64
	client := clientOf(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"schema": "{}", "references": [{"subject": "s", "version": %d}]}`, requests.Add(1))
	}))
	_, err := client.Schema(t.Context(), "events", 1)
	require.ErrorIs(t, err, registry.ErrUnusable)
	assert.EqualValues(t, 1+recordschema.MaxReferences, requests.Load())
}

func TestLoginOverTLS(t *testing.T) {
	s := readSample(t)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "u" || password != "right" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		s.ServeHTTP(w, r)
	}))
	defer server.Close()
	trusting := server.Client().Transport.(*http.Transport).TLSClientConfig
	fetch := func(password string, settings *tls.Config) error {
		client, err := registry.New(registry.Config{URL: server.URL + "/api", Username: "u", Password: password, TLS: settings})
		require.NoError(t, err)
		_, err = client.Schema(t.Context(), "events", 1)
		return err
	}
	require.NoError(t, fetch("right", trusting))
	require.ErrorContains(t, fetch("right", nil), "certificate")
	err := fetch("mistyped", trusting)
	require.ErrorContains(t, err, "check the username and the password")
	assert.NotContains(t, err.Error(), "mistyped")
}

func TestOnlyAWorkingRegistryGivesAnEmptyListing(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusForbidden, http.StatusNotFound} {
		proxy := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			fmt.Fprint(w, "<html>")
		})
		_, err := clientOf(t, proxy).IDs(t.Context(), "events")
		require.ErrorIs(t, err, sources.ErrUnavailable, status)

		onlyByID := http.NewServeMux()
		onlyByID.Handle("/", proxy)
		onlyByID.Handle("/api/schemas/", readSample(t))
		ids, err := clientOf(t, onlyByID).IDs(t.Context(), "events")
		require.NoError(t, err, status)
		assert.Empty(t, ids)
	}
}
