package main

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// service is what a managed Kafka service is known to refuse.
type service struct {
	// newest has -1 for a request that is left out.
	newest map[kmsg.Key]int16
	// replicas, if set, must be asked for by number.
	replicas int16
	refuses  func(setting string, value int) bool
	warning  string
}

func (s service) start(t *testing.T) (address string) {
	versions := kversion.Stable()
	for key, version := range s.newest {
		versions.SetMaxKeyVersion(key.Int16(), version)
	}
	fake, err := kfake.NewCluster(kfake.MaxVersions(versions), kfake.BrokerConfigs(map[string]string{"group.min.session.timeout.ms": "100"}))
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		if newest, limited := s.newest[kmsg.Key(request.Key())]; limited {
			assert.LessOrEqual(t, request.GetVersion(), newest, kmsg.NameForKey(request.Key()))
		}
		refusal := s.refusal(request)
		return refusal, nil, refusal != nil
	})
	return fake.ListenAddrs()[0]
}

func (s service) objection(setting string, value *string) *string {
	number, _ := strconv.Atoi(*value)
	if s.refuses != nil && s.refuses(setting, number) {
		return new("Config property '" + setting + "' is not allowed")
	}
	return nil
}

func (s service) refusal(request kmsg.Request) kmsg.Response {
	switch request := request.(type) {
	case *kmsg.CreateTopicsRequest:
		topic := request.Topics[0]
		refuse := func(reason *string) kmsg.Response {
			refused := kmsg.CreateTopicsResponseTopic{Topic: topic.Topic, ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: reason}
			return &kmsg.CreateTopicsResponse{Version: request.Version, Topics: []kmsg.CreateTopicsResponseTopic{refused}}
		}
		if s.replicas != 0 && topic.ReplicationFactor != s.replicas {
			return refuse(new("Topic replication factor must be 3"))
		}
		for _, setting := range topic.Configs {
			if reason := s.objection(setting.Name, setting.Value); reason != nil {
				return refuse(reason)
			}
		}
	case *kmsg.IncrementalAlterConfigsRequest:
		for _, setting := range request.Resources[0].Configs {
			if reason := s.objection(setting.Name, setting.Value); reason != nil {
				refused := kmsg.IncrementalAlterConfigsResponseResource{ErrorCode: kerr.PolicyViolation.Code, ErrorMessage: reason}
				return &kmsg.IncrementalAlterConfigsResponse{Version: request.Version, Resources: []kmsg.IncrementalAlterConfigsResponseResource{refused}}
			}
		}
	}
	return nil
}

func TestAPipelineWithinTheLimitsOfManagedServices(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]service{
		"Confluent Cloud": {replicas: 3, warning: "52428800", refuses: func(setting string, value int) bool {
			return setting == "segment.bytes" && value < 50<<20 || setting == "max.message.bytes" && value > 8<<20
		}},
		"MSK Serverless": {warning: "the cluster's own", refuses: func(setting string, _ int) bool { return strings.HasPrefix(setting, "segment.") }},
		"Redpanda":       {newest: map[kmsg.Key]int16{kmsg.Produce: 7}},
		"Event Hubs": {warning: "takes no DeleteRecords requests", newest: map[kmsg.Key]int16{
			kmsg.Produce: 7, kmsg.Fetch: 6, kmsg.Metadata: 5,
			kmsg.DeleteRecords: -1, kmsg.AddPartitionsToTxn: -1, kmsg.EndTxn: -1, kmsg.IncrementalAlterConfigs: -1,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, out := &project{t: t, dir: t.TempDir(), name: "managed"}, t.TempDir()
			p.config = p.write("streamer.yaml", []byte(`
name: managed
source: {kafka: {brokers: `+s.start(t)+`}}
rounds: {goal: 1}
release: [topic: {name: managed.model}, csv: {path: releases.csv}]
`))
			// The second run has no state folder, and recovers from the cluster alone.
			var logs string
			var want []string
			for run := range 2 {
				for round := 6*run + 1; round <= 6*run+6; round++ {
					p.produce(p.update("a", int64(round), float32(round)))
					want = append(want, "["+strconv.Itoa(round)+".0]")
				}
				j := start(t, nil, "run", p.config, "--until-end", "--set", "state={keep_older: false, dir: state"+strconv.Itoa(run)+"}")
				j.succeed(t)
				logs += j.stderr.String()
			}
			assert.Contains(t, logs, s.warning)
			assert.Equal(t, want, column(t, p.path("releases.csv"), "model/w"))
			assert.Contains(t, succeed(t, "replay", p.config, "--out", out), "rounds 1 to 12: every digest matches")
			assert.Equal(t, want, column(t, filepath.Join(out, "releases.csv"), "model/w"))
			succeed(t, "play", p.config, "-t", "played")
			assert.Len(t, parseLines(t, succeed(t, "tail", "--config", p.config, "-t", "played", "-o", "beginning", "-e")), 12)
		})
	}
}
