package kernels

import (
	"fmt"
	"slices"

	"github.com/fedstreamer/streamer/schemas"
)

// TrimmedMean sorts the clients' finite values at each coordinate, drops cut
// of them from each end, adds the rest to zero in ascending order, and divides
// by their number. A cut of (len(clients)-1)/2 gives the median.
func TrimmedMean(dst []float64, t schemas.DType, clients [][]byte, cut int) {
	kept := len(clients) - 2*cut
	if cut < 0 || kept < 1 {
		panic(fmt.Sprintf("kernels: cannot cut %d from each end of %d clients", cut, len(clients)))
	}
	for _, data := range clients {
		mustHold(t, data, len(dst))
	}
	clear(dst)
	if done := vectorTrimmedSums(dst, t, clients, cut); done < len(dst) {
		trimmedSumsFrom(done, dst, t, clients, cut)
	}
	Divide(dst, float64(kept))
}

func trimmedSumsFrom(start int, sums []float64, t schemas.DType, clients [][]byte, cut int) {
	column := make([]float64, len(clients))
	for i := start; i < len(sums); i++ {
		for client, data := range clients {
			column[client] = schemas.Tensor{DType: t, Data: data}.Float(i)
		}
		slices.Sort(column)
		for _, x := range column[cut : len(column)-cut] {
			sums[i] += x
		}
	}
}
