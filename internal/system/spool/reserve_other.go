//go:build !linux

package spool

import "os"

func reserve(file *os.File, size int64) error { return writeZeros(file, size) }
