// Package loopback tells which hosts are this machine alone.
package loopback

import (
	"net"
	"strings"
)

// IsHost accepts localhost and loopback addresses, with no port. It resolves no
// other name, since that may point elsewhere a moment later.
func IsHost(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
