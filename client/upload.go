package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"hash"
	"net/http"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/schemas"
)

const (
	// maxWholeSize is the most that is sent in one request. More goes in parts,
	// so that a broken connection costs only one of them.
	maxWholeSize = 4 * gatewayapi.MaxPartSize
	// maxUploads bounds the fresh starts after parts have expired.
	maxUploads = 3
)

func (t *gatewayTransport) send(ctx context.Context, update schemas.ClientUpdate) (Receipt, error) {
	for attempt := 1; ; attempt++ {
		writer := &upload{sum: sha256.New(), post: func(path, mediaType string, body []byte) (answer, error) {
			return persist(ctx, func() (answer, error) { return exchange[answer](ctx, t, http.MethodPost, path, mediaType, body) })
		}}
		if err := schemas.WriteUpdates(writer, update); err != nil {
			return Receipt{}, cmp.Or(writer.err, err)
		}
		stored, err := writer.finish()
		if refusal, is := errors.AsType[*Error](err); is && refusal.Status == http.StatusGone && attempt < maxUploads {
			continue
		}
		return stored.Receipt, err
	}
}

// answer is the gateway's to a part or to an update.
type answer struct {
	gatewayapi.Part
	Receipt
}

// upload sends what is written to it, and never holds more than maxWholeSize.
type upload struct {
	post func(path, mediaType string, body []byte) (answer, error)

	buffer []byte
	parts  []string
	size   int64
	sum    hash.Hash
	err    error
}

func (u *upload) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0 && u.err == nil; {
		if len(u.buffer) == maxWholeSize {
			u.err = u.sendParts()
		}
		n := min(len(rest), maxWholeSize-len(u.buffer))
		u.buffer, rest = append(u.buffer, rest[:n]...), rest[n:]
	}
	if u.err != nil {
		return 0, u.err
	}
	u.size += int64(len(data))
	return u.sum.Write(data)
}

func (u *upload) sendParts() error {
	for part := range slices.Chunk(u.buffer, gatewayapi.MaxPartSize) {
		stored, err := u.post(gatewayapi.PartsPath, "application/octet-stream", part)
		if err != nil {
			return err
		}
		u.parts = append(u.parts, stored.Part.Part)
	}
	// net/http may still be reading the body of a request that failed.
	u.buffer = make([]byte, 0, maxWholeSize)
	return nil
}

func (u *upload) finish() (answer, error) {
	if len(u.parts) == 0 {
		return u.post(gatewayapi.UpdatesPath, gatewayapi.ArrowType, u.buffer)
	}
	if err := u.sendParts(); err != nil {
		return answer{}, err
	}
	body, err := json.Marshal(gatewayapi.Upload{Parts: u.parts, Size: u.size, SHA256: hex.EncodeToString(u.sum.Sum(nil))})
	if err != nil {
		return answer{}, err
	}
	return u.post(gatewayapi.UploadsPath, gatewayapi.JSONType, body)
}
