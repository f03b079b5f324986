package spool

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func reserve(file *os.File, size int64) error {
	for {
		err := unix.Fallocate(int(file.Fd()), 0, 0, size)
		if errors.Is(err, errors.ErrUnsupported) {
			return writeZeros(file, size)
		}
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
