package arrowipc

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBudgetIsTheStatedLimit(t *testing.T) {
	for sizeMiB, budgetMiB := range map[int]int{0: 64, 1: 128, 16: 1088, 256: 3136} {
		assert.Equal(t, budgetMiB<<20, Budget(sizeMiB<<20))
	}
}
