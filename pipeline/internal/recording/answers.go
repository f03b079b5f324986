package recording

import (
	"context"
	"errors"
)

// Answers is a recording's part of a store of the helper's answers. Each is found only
// from the position that its round's entry names.
type Answers struct{ *Reader }

// Read implements store.Copies.
func (a Answers) Read(_ context.Context, from int64, visit func(value []byte, next int64) error) error {
	value, err := a.read(answerName(from))
	if err != nil {
		return err
	}
	return visit(value, from+1)
}

// Append implements store.Copies.
func (Answers) Append(context.Context, []byte) error { return errors.ErrUnsupported }

// DeleteBefore implements store.Copies.
func (Answers) DeleteBefore(context.Context, int64) error { return errors.ErrUnsupported }
