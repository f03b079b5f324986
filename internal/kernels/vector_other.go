//go:build !amd64

package kernels

import "github.com/fedstreamer/streamer/schemas"

// With no vector code, every kernel is left all of its elements.

func vectorSupported() bool { return false }

func vectorCarries([]byte, uint64, uint64) (uint64, int)                     { return 0, 0 }
func vectorWiden([]float64, schemas.DType, []byte) int                       { return 0 }
func vectorNarrow([]byte, schemas.DType, []float64) int                      { return 0 }
func vectorAccumulate([]float64, schemas.DType, []Term) int                  { return 0 }
func vectorAdd([]float64, []float64) int                                     { return 0 }
func vectorAddWords([]byte, schemas.DType, []byte) int                       { return 0 }
func vectorAccumulateWords([]uint64, schemas.DType, []byte) int              { return 0 }
func vectorDivide([]float64, float64) int                                    { return 0 }
func vectorChecksum(_ []byte, crc uint32) (uint32, int)                      { return crc, 0 }
func vectorCopyAndChecksum(_, _ []byte, crc uint32) (uint32, int)            { return crc, 0 }
func vectorPrefetch([]byte, *byte)                                           {}
func vectorMin([]float64, schemas.DType, []byte) int                         { return 0 }
func vectorMax([]float64, schemas.DType, []byte) int                         { return 0 }
func vectorSquares(*Lanes, schemas.DType, []byte, int) int                   { return 0 }
func vectorSquaredDistance(*Lanes, schemas.DType, []byte, []byte, int) int   { return 0 }
func vectorMaxAbs(schemas.DType, []byte, int) (float64, int)                 { return 0, 0 }
func vectorMaxAbsDistance(schemas.DType, []byte, []byte, int) (float64, int) { return 0, 0 }
func vectorTrimmedSums([]float64, schemas.DType, [][]byte, int) int          { return 0 }
