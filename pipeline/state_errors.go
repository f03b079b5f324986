package pipeline

import "errors"

var errReadOnly = errors.New("opened for reading only")
