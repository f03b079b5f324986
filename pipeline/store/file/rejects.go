package file

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/fedstreamer/streamer/pipeline/internal/linefile"
	"github.com/fedstreamer/streamer/pipeline/store"
)

type rejectsFile struct {
	path   string
	origin func(offset int64, row int) string
}

func (r rejectsFile) WriteRejects(_ context.Context, rejected []store.Rejected) error {
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	encoder.SetEscapeHTML(false)
	for _, one := range rejected {
		line := struct {
			store.Rejected
			Origin string `json:"origin,omitempty"`
		}{Rejected: one}
		if r.origin != nil {
			line.Origin = r.origin(one.Offset, one.Row)
		}
		if err := encoder.Encode(line); err != nil {
			return err
		}
	}
	return linefile.Log{Path: r.path}.Append(lines.Bytes())
}
