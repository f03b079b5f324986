package registry_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/sinks"
	"github.com/fedstreamer/streamer/sources/registry"
)

var _ sinks.SchemaRegistry = (*registry.Client)(nil)

func TestRegister(t *testing.T) {
	type answer struct {
		status int
		body   string
	}
	found, missing := answer{200, `{"id": 7}`}, answer{404, `{"error_code": 40403}`}
	for name, test := range map[string]struct {
		toAdding, toLookingUp answer
		failure               string
	}{
		"added":               {found, missing, ""},
		"added by another":    {answer{403, ""}, found, ""},
		"forbidden":           {answer{403, ""}, missing, "let the user write the subject"},
		"incompatible":        {answer{409, `{"message": "TYPE_MISMATCH"}`}, missing, `says "TYPE_MISMATCH"`},
		"down":                {answer{503, ""}, missing, "unavailable"},
		"some other's answer": {answer{200, "{}"}, missing, "holds no id"},
	} {
		t.Run(name, func(t *testing.T) {
			routes := http.NewServeMux()
			for path, given := range map[string]answer{"/subjects/t-value/versions": test.toAdding, "/subjects/t-value": test.toLookingUp} {
				routes.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
					sent, _ := io.ReadAll(r.Body)
					assert.JSONEq(t, `{"schema": "\"long\""}`, string(sent))
					w.WriteHeader(given.status)
					_, _ = io.WriteString(w, given.body)
				})
			}
			server := httptest.NewServer(routes)
			defer server.Close()
			client, err := registry.New(registry.Config{URL: server.URL})
			require.NoError(t, err)
			id, err := client.Register(t.Context(), "t-value", `"long"`)
			if test.failure != "" {
				assert.ErrorContains(t, err, test.failure)
				return
			}
			require.NoError(t, err)
			assert.EqualValues(t, 7, id)
		})
	}
}
