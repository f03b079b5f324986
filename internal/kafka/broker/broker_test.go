package broker

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func start(t *testing.T, dir string) *Broker {
	t.Helper()
	b, err := Start(Options{Listen: "127.0.0.1:0", Dir: dir})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, b.Close()) })
	return b
}

// crash starts a broker on a copy of the files as they are now, which is what
// kill -9 would leave.
func crash(t *testing.T, b *Broker) *Broker {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(b.dir)))
	return start(t, dir)
}

func dial(t *testing.T, b *Broker) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", b.Addr())
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

func client(t *testing.T, b *Broker, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	c, err := kgo.NewClient(append(options, kgo.SeedBrokers(b.Addr()), kgo.DefaultProduceTopic("t"),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0))...)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func produce(t *testing.T, c *kgo.Client, value string, at time.Time) int64 {
	t.Helper()
	record, err := c.ProduceSync(t.Context(), &kgo.Record{Value: []byte(value), Timestamp: at}).First()
	require.NoError(t, err)
	return record.Offset
}

// committed reads the committed values of topic t, up to a last one that it adds.
func committed(t *testing.T, b *Broker) []string {
	t.Helper()
	c := client(t, b, kgo.ConsumeTopics("t"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	end := produce(t, c, "", time.Now())
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var values []string
	for {
		fetches := c.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		for _, record := range fetches.Records() {
			if record.Offset == end {
				return values
			}
			if len(record.Value) > 0 {
				values = append(values, string(record.Value))
			}
		}
	}
}

func TestRecordsSurviveAStopAndACrash(t *testing.T) {
	b := start(t, t.TempDir())
	require.NoError(t, b.cluster.CreateTopic("t", 1, nil))
	produce(t, client(t, b), "a", time.Now())
	assert.Equal(t, []string{"a"}, committed(t, crash(t, b)))
	require.NoError(t, b.Close())
	assert.Equal(t, []string{"a"}, committed(t, start(t, b.dir)))
}

func TestOneBrokerPerFolder(t *testing.T) {
	b := start(t, t.TempDir())
	_, err := Start(Options{Listen: "127.0.0.1:0", Dir: b.dir})
	require.ErrorIs(t, err, ErrLocked)
	assert.ErrorContains(t, err, b.dir)
}

func TestATakenPortLeavesTheFolderFree(t *testing.T) {
	dir := t.TempDir()
	_, err := Start(Options{Listen: start(t, t.TempDir()).Addr(), Dir: dir})
	require.ErrorContains(t, err, "cannot listen")
	start(t, dir)
}

func TestOnlyLoopbackAddressesPass(t *testing.T) {
	for _, listen := range []string{":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:0", "broker.invalid:0"} {
		_, err := resolveLocal(listen)
		assert.ErrorContains(t, err, "is not a loopback address", listen)
	}
	_, err := resolveLocal("9092")
	assert.ErrorContains(t, err, "is not an address")
	for _, listen := range []string{"127.0.0.1:0", "localhost:0", "[::1]:0"} {
		_, err := resolveLocal(listen)
		assert.NoError(t, err, listen)
	}
}

func TestStrayTrafficCostsOnlyItsConnection(t *testing.T) {
	frame := func(size uint32, key, version uint16) string {
		header := binary.BigEndian.AppendUint32(nil, size)
		header = binary.BigEndian.AppendUint16(header, key)
		header = binary.BigEndian.AppendUint16(header, version)
		return string(header) + "\x00\x00\x00\x01\x00\x00"
	}
	b := start(t, t.TempDir())
	for name, sent := range map[string]string{
		"HTTP":                    "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
		"TLS":                     "\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
		"nothing":                 "",
		"empty request":           frame(0, 0, 0),
		"unknown key":             frame(10, 9999, 0),
		"negative key":            frame(10, 0xffff, 0),
		"unknown version":         frame(10, 0, 999),
		"4 GB declared":           frame(0xffffffff, 0, 3),
		"100 MB that never comes": frame(maxRequestBytes, 0, 3),
		"after a sound request":   frame(10, 18, 0) + frame(10, 9999, 0),
	} {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			conn := dial(t, b)
			_, err := io.WriteString(conn, sent)
			require.NoError(t, err)
			_ = conn.CloseWrite() // The broker may have hung up already.
			_, err = io.Copy(io.Discard, conn)
			require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
			runtime.ReadMemStats(&after)
			assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(4<<20))

			metadata, err := roundTrip[*kmsg.MetadataResponse](dial(t, b), &kmsg.MetadataRequest{Version: 1})
			require.NoError(t, err)
			assert.Len(t, metadata.Brokers, 1)
		})
	}
}

func TestALargeRequestPassesTheGuard(t *testing.T) {
	b := start(t, t.TempDir())
	require.NoError(t, b.cluster.CreateTopic("t", 1, map[string]string{"max.message.bytes": "8000000"}))
	large := strings.Repeat("0123456789", 300_000)
	c := client(t, b, kgo.ProducerBatchMaxBytes(8_000_000))
	produce(t, c, large, time.Now())
	produce(t, c, "small", time.Now())
	values := committed(t, b)
	require.Len(t, values, 2)
	assert.Equal(t, crc32.ChecksumIEEE([]byte(large)), crc32.ChecksumIEEE([]byte(values[0])))
	assert.Equal(t, "small", values[1])
}

func TestRetentionGoesBySizeAlone(t *testing.T) {
	// Each record fills a segment of about 1,070 bytes.
	for name, c := range map[string]struct {
		config map[string]string
		start  int64
	}{
		"old timestamps":    {map[string]string{"retention.ms": "1"}, 0},
		"no limit":          {map[string]string{"retention.bytes": "-1"}, 0},
		"compacted":         {map[string]string{"retention.bytes": "1", "cleanup.policy": "compact"}, 0},
		"at least the size": {map[string]string{"retention.bytes": "2500"}, 9},
		"never empty":       {map[string]string{"retention.bytes": "0"}, 11},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, t.TempDir())
			c.config["segment.bytes"] = "1000"
			require.NoError(t, b.cluster.CreateTopic("t", 1, c.config))
			producer := client(t, b)
			for range 12 {
				produce(t, producer, strings.Repeat("x", 1000), time.Unix(1, 0))
			}
			require.NoError(t, b.sweep())
			for _, b := range []*Broker{b, crash(t, b)} {
				partition := b.cluster.PartitionInfo("t", 0)
				assert.Equal(t, [2]int64{c.start, 12}, [2]int64{partition.LogStartOffset, partition.HighWatermark})
			}
		})
	}
}

func TestATransactionOpenAtACrashStaysAborted(t *testing.T) {
	b := start(t, t.TempDir())
	require.NoError(t, b.cluster.CreateTopic("t", 1, nil))
	producer := client(t, b, kgo.TransactionalID("device"))
	require.NoError(t, producer.BeginTransaction())
	produce(t, producer, "open", time.Now())

	b = crash(t, b)
	producer = client(t, b, kgo.TransactionalID("device"))
	require.NoError(t, producer.BeginTransaction())
	produce(t, producer, "committed", time.Now())
	require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	assert.Equal(t, []string{"committed"}, committed(t, b))
	assert.Equal(t, []string{"committed"}, committed(t, crash(t, b)))
}
