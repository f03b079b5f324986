package sinks

import (
	"fmt"
	"math"
	"reflect"
)

// integerKey takes a key of any integer type.
func integerKey(key any) (int64, error) {
	switch v := reflect.ValueOf(key); {
	case v.CanInt():
		return v.Int(), nil
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		return int64(v.Uint()), nil
	default:
		return 0, fmt.Errorf("%w: need an integer that fits int64, got %v (%T)", ErrKeyType, key, key)
	}
}

// highestKey is the greatest key seen, if there was one.
type highestKey struct {
	key   int64
	found bool
}

func (h *highestKey) see(key int64) {
	if !h.found || key > h.key {
		*h = highestKey{key, true}
	}
}
