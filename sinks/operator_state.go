package sinks

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
)

// counter is what the operators that count calls share.
type counter struct {
	inner ReleaseManager
	kind  string
	mu    sync.Mutex
	calls int64
}

// count releases to inner if passes accepts the call's number, from 1. A
// failed call is not counted, so its retry is treated as it was.
func (c *counter) count(ctx context.Context, value, key any, passes func(call int64) bool) error {
	if occasion, _ := OccasionOf(ctx); occasion.Initial {
		return c.inner.Release(ctx, value, key)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if passes(c.calls + 1) {
		if err := c.inner.Release(ctx, value, key); err != nil {
			return err
		}
	}
	c.calls++
	return nil
}

// State implements Stateful.
func (c *counter) State() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return encodeState(c.kind, strconv.FormatInt(c.calls, 10))
}

// Restore implements Stateful.
func (c *counter) Restore(state []byte) error {
	text, err := decodeState(c.kind, state)
	if err != nil {
		return err
	}
	calls, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return fmt.Errorf("the state of a %s operator is damaged: %w", c.kind, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls = int64(calls)
	return nil
}

const stateVersion = "/1:"

func encodeState(kind, text string) []byte { return []byte(kind + stateVersion + text) }

func decodeState(kind string, state []byte) (string, error) {
	text, ok := strings.CutPrefix(string(state), kind+stateVersion)
	if !ok {
		return "", fmt.Errorf("%.40q is not the state of a %s operator", state, kind)
	}
	return text, nil
}
