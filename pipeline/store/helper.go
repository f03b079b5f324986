package store

import (
	"net/http"
	"net/url"

	"github.com/fedstreamer/streamer/internal/system/loopback"
	"github.com/fedstreamer/streamer/schemas"
)

// Helper is where the helper of secure aggregation listens.
type Helper struct {
	// URL must be https, except on loopback.
	URL string
	// Token, unless empty, proves this pipeline to the helper. A Client with a certificate can too.
	Token string
	// Client defaults to http.DefaultClient.
	Client *http.Client
}

// Check reports an impossible URL, as a *schemas.SettingError.
func (h Helper) Check() error {
	address, err := url.Parse(h.URL)
	switch {
	case err != nil || address.Host == "" || (address.Scheme != "http" && address.Scheme != "https"):
		return schemas.BadSetting("secure.helper", "must be a URL such as https://helper.example.org")
	case address.Scheme == "http" && !loopback.IsHost(address.Hostname()):
		return schemas.BadSetting("secure.helper", "must be https, except on loopback: whoever reads an answer can unmask that round's sum")
	default:
		return nil
	}
}
