package gateway_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fedstreamer/streamer/config"
	"github.com/fedstreamer/streamer/pipeline/replay"
	"github.com/fedstreamer/streamer/schemas"
)

func (r *rig) replaceModel(model schemas.Model) {
	past, err := config.OpenPast(r.Context, r.Config(), config.Options{Logger: r.Logger()})
	require.NoError(r.t, err)
	defer past.Close()
	_, err = past.Reshape(r.Context, replay.Reshaping{Drop: []string{"*"}, Add: model})
	require.NoError(r.t, err)
}

func TestTheGatewayFollowsAReshapedModel(t *testing.T) {
	r := newRig(t, filled(0, 2), "rounds: {goal: 1}")
	a, wider := r.device("a"), schemas.ClientUpdate{Round: 3, Variables: filled(5, 3)}
	a.send(update(1, 1)).accepted()
	a.send(wider).refused(http.StatusBadRequest, "schema", "shape")
	r.Run()
	r.replaceModel(filled(0, 3))

	// No release has the new shape yet, so only the ledger tells of it.
	sent := a.send(wider).accepted()
	a.send(update(3, 1)).refused(http.StatusBadRequest, "schema", "shape")
	r.Run()
	assert.Equal(t, "counted 3", a.fate(sent))
	assert.Equal(t, filled(5, 3), r.Newest().Model)

	// A new gateway starts from the same model.init. Its limit is 64 MiB and 8 bytes for each element.
	later := rigOn(t, r.Project).device("b")
	later.post("/v1/uploads", []byte(`{"size": 1000000000, "sha256": "`+strings.Repeat("0", 64)+`", "parts": ["0-0"]}`)).refused(http.StatusRequestEntityTooLarge, "too_large", "67108888")
	later.send(update(4, 1)).refused(http.StatusBadRequest, "schema", "shape")
}
