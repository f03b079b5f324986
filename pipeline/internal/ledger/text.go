package ledger

import "github.com/fedstreamer/streamer/internal/format/text"

// Limits on the text from clients that is stored or logged.
const (
	maxClientText = 256
	maxDetailText = 1024
)

// ClientText is a client's id, shortened if it is long.
func ClientText(client []byte) string {
	return text.Clip(string(client[:min(len(client), maxClientText+1)]), maxClientText)
}

// DetailText is a message that may quote an update, shortened if it is long.
func DetailText(detail string) string { return text.Clip(detail, maxDetailText) }
