// Package valuecodec stores a value tree as versioned, checksummed bytes. It
// is the container of checkpoints.
package valuecodec

import (
	"errors"
	"hash/crc32"
)

var (
	// ErrDamaged means that the bytes are not what Write wrote.
	ErrDamaged = errors.New("damaged")
	// ErrVersion means sound bytes in a format that this build does not know.
	ErrVersion = errors.New("unknown format version")
)

const (
	magic   = "STRMVAL"
	version = 1
	// maxDepth also stops a tree that contains itself.
	maxDepth = 256
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Every node starts with a tag. These are stored, so they never change.
const (
	tagNil     = 'n'
	tagFalse   = 'f'
	tagTrue    = 't'
	tagInt     = 'i'
	tagNumber  = 'x'
	tagString  = 's'
	tagBytes   = 'b'
	tagTensor  = 'T'
	tagTable   = 'R'
	tagList    = 'L'
	tagMap     = 'M'
	tagStruct  = 'S'
	tagModel   = 'V'
	inlineData = 0
)
