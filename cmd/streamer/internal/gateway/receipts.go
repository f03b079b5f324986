package gateway

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/kafka"
	"github.com/fedstreamer/streamer/pipeline/audit"
	"github.com/fedstreamer/streamer/sources"
)

func (s *Server) getFate(c *call) error {
	partition, offset, ok := gatewayapi.ParsePosition(c.request.PathValue("receipt"))
	if !ok {
		return notFound("a receipt looks like 2-4711")
	}
	row, err := strconv.ParseUint(cmp.Or(c.request.URL.Query().Get("row"), "0"), 10, 31)
	if err != nil {
		return badRequest("row must be a whole number from 0")
	}
	receipt := gatewayapi.FormatPosition(partition, offset)
	sender, found := s.senders.get(receipt)
	if !found {
		found, err = s.readRecord(c.ctx(), s.config.UpdatesTopic, receipt, func(record *kafka.Record) error {
			sender = string(record.Key[:min(len(record.Key), maxClientBytes+1)])
			s.senders.put(receipt, sender)
			return nil
		})
		if err != nil {
			return err
		}
	}
	if !found || (c.client != "" && sender != c.client) {
		return notFound("this client has no update at %s, or retention has removed it", receipt)
	}
	s.auditing.RLock()
	fate, err := s.auditor.Lookup(c.ctx(), audit.Position{
		Partition: sources.Partition{Topic: s.config.UpdatesTopic, Index: partition}, Offset: offset, Row: int(row),
	})
	s.auditing.RUnlock()
	if err != nil {
		return err
	}
	// The pipeline tells its operator which client set the schema.
	fate.Detail, _, _ = strings.Cut(fate.Detail, " (with no model.init, client ")
	return c.answer(http.StatusOK, fate)
}

// forgetReceipts starts with no senders and no fates.
func (s *Server) forgetReceipts(ctx context.Context) error {
	auditor, err := audit.Open(ctx, s.config.Audit())
	if err != nil {
		return err
	}
	s.senders.clear()
	s.auditing.Lock()
	defer s.auditing.Unlock()
	if s.auditor != nil {
		err = s.auditor.Close()
	}
	s.auditor = auditor
	return err
}

const maxCachedSenders = 1 << 15

// senderCache holds the keys of records, so that a client that polls does not
// have its update fetched each time.
type senderCache struct {
	mu        sync.Mutex
	byReceipt map[string]string
}

func (s *senderCache) get(receipt string) (sender string, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sender, found = s.byReceipt[receipt]
	return sender, found
}

func (s *senderCache) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.byReceipt)
}

func (s *senderCache) put(receipt, sender string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byReceipt == nil || len(s.byReceipt) >= maxCachedSenders {
		s.byReceipt = map[string]string{}
	}
	s.byReceipt[receipt] = sender
}
