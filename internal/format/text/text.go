// Package text shortens what a client sent, for messages and logs.
package text

import "strings"

// Clip cuts a text to a limit in bytes, at a whole character, and marks the cut.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
