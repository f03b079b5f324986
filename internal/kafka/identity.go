package kafka

import (
	"context"
	"slices"

	"github.com/segmentio/kafka-go/protocol/metadata"
)

// embeddedClusterID is the id that every embedded broker has.
const embeddedClusterID = "kfake"

// SameCluster reports whether two clients reach one cluster, by whatever addresses.
func (c *Client) SameCluster(ctx context.Context, other *Client) (bool, error) {
	describe := func(client *Client) (*metadata.Response, error) {
		return retryBriefly(ctx, isPassing, func() (*metadata.Response, error) { return client.metadata(ctx) })
	}
	a, err := describe(c)
	if err != nil {
		return false, err
	}
	b, err := describe(other)
	if err != nil {
		return false, err
	}
	if a.ClusterID == b.ClusterID && a.ClusterID != "" && a.ClusterID != embeddedClusterID {
		return true, nil
	}
	return slices.ContainsFunc(a.Brokers, func(x metadata.ResponseBroker) bool {
		return slices.ContainsFunc(b.Brokers, func(y metadata.ResponseBroker) bool { return x.Host == y.Host && x.Port == y.Port })
	}), nil
}
