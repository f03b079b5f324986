package pipeline

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnOwnerThatStandsDownReportsNoFailingSink(t *testing.T) {
	var monitor Monitor
	monitor.setSink("csv", 3, errors.New("disk full"))
	watcher{&monitor}.StandingBy()
	assert.Empty(t, monitor.Status().Sinks)
}
