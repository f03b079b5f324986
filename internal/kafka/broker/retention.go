package broker

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// defaultRetentionBytes bounds a partition whose topic sets no limit,
	// because recovery from a crash loads each partition whole.
	defaultRetentionBytes int64 = 2 << 30
	segmentBytes                = 16 << 20
	sweepInterval               = 10 * time.Second
)

// sweep applies retention.bytes as Apache Kafka does, by whole segments, so
// deleted records stay deleted after a crash. It never looks at time.
func (b *Broker) sweep() error {
	topics, err := b.partitions()
	if err != nil {
		return err
	}
	var failures []error
	for topic := range topics {
		limit := b.retentionBytes(topic)
		for _, partition := range b.cluster.PartitionInfos(topic) {
			if limit >= 0 && partition.NumBytes > limit {
				failures = append(failures, b.trim(topic, partition.Partition, limit))
			}
		}
	}
	return errors.Join(failures...)
}

// retentionBytes is negative for a topic that keeps everything.
func (b *Broker) retentionBytes(topic string) int64 {
	info := b.cluster.TopicInfo(topic)
	if info == nil {
		return -1
	}
	if policy := info.Configs["cleanup.policy"]; policy != nil && !strings.Contains(*policy, "delete") {
		return -1
	}
	setting := info.Configs["retention.bytes"]
	if setting == nil {
		return defaultRetentionBytes
	}
	limit, err := strconv.ParseInt(*setting, 10, 64)
	if err != nil {
		return -1
	}
	return limit
}

// trim keeps the newest segments that together hold more than limit bytes.
func (b *Broker) trim(topic string, partition int32, limit int64) error {
	segments, err := b.segments(topic, partition)
	if err != nil {
		return err
	}
	var kept int64
	for i, segment := range slices.Backward(segments) {
		kept += segment.size
		if kept > limit && i > 0 {
			return b.cluster.DeleteRecords(topic, partition, segment.base)
		}
	}
	return nil
}

type segment struct{ base, size int64 }

// segments lists a partition's files in kfake's layout, oldest first.
func (b *Broker) segments(topic string, partition int32) ([]segment, error) {
	files, err := os.ReadDir(filepath.Join(b.dir, "partitions", fmt.Sprintf("%s-%d", url.PathEscape(topic), partition)))
	if err != nil {
		return nil, err
	}
	var segments []segment
	for _, file := range files {
		base, err := strconv.ParseInt(strings.TrimSuffix(file.Name(), ".dat"), 10, 64)
		if err != nil {
			continue
		}
		info, err := file.Info()
		if err != nil {
			return nil, err
		}
		segments = append(segments, segment{base, info.Size()})
	}
	slices.SortFunc(segments, func(a, b segment) int { return cmp.Compare(a.base, b.base) })
	return segments, nil
}
