package gateway

import (
	"context"
	"net/http"
)

func (s *Server) getHealth(c *call) error {
	if _, err := s.updatePartitions(c.ctx()); err != nil {
		return err
	}
	c.WriteHeader(http.StatusNoContent)
	return nil
}

// probe learns whether Kafka answers, and how many partitions take updates.
func (s *Server) probe(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	partitions, err := s.kafka.Partitions(limited, s.config.UpdatesTopic)
	if ctx.Err() == nil {
		s.partitions.Store(int32(len(partitions)))
	}
	return err
}
