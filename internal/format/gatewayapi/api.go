// Package gatewayapi holds what the gateway and its Go client agree on.
// docs/openapi.yaml is the specification.
package gatewayapi

import (
	"strconv"
	"strings"

	"github.com/fedstreamer/streamer/internal/format/chunk"
)

// The paths.
const (
	ModelPath       = "/v1/model"
	UpdatesPath     = "/v1/updates"
	PartsPath       = "/v1/parts"
	UploadsPath     = "/v1/uploads"
	ReceiptsPath    = "/v1/receipts/"
	CheckInPath     = "/v1/checkin"
	EvaluationsPath = "/v1/evaluations"
	HealthPath      = "/healthz"
)

// The headers and media types.
const (
	ClientHeader = "Streamer-Client"
	RoundHeader  = "Streamer-Round"
	ArrowType    = "application/vnd.apache.arrow.stream"
	JSONType     = "application/json"
)

// A part is one Kafka record.
const (
	MaxPartSize = chunk.Size
	MaxParts    = chunk.MaxCount
)

// Part answers the upload of a part.
type Part struct {
	Part string `json:"part"`
}

// Upload asks for parts to be joined.
type Upload struct {
	Parts  []string `json:"parts"`
	Size   int64    `json:"size"`
	SHA256 string   `json:"sha256"`
}

// Receipt answers an update, and without its first member a report.
type Receipt struct {
	Receipt   string `json:"receipt,omitempty"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

// Error answers a request that is refused.
type Error struct {
	Reason string `json:"reason"`
	Detail string `json:"detail"`
}

// FormatPosition names a receipt or a part.
func FormatPosition(partition int32, offset int64) string {
	return strconv.Itoa(int(partition)) + "-" + strconv.FormatInt(offset, 10)
}

// ParsePosition is the inverse of FormatPosition.
func ParsePosition(text string) (partition int32, offset int64, ok bool) {
	before, after, _ := strings.Cut(text, "-")
	index, indexErr := strconv.ParseUint(before, 10, 31)
	place, placeErr := strconv.ParseUint(after, 10, 63)
	return int32(index), int64(place), indexErr == nil && placeErr == nil
}
