// Command contender is Streamer's side of the benchmark that bench/run starts.
//
// It loads its input first. Then, for each line on standard input, it does the
// work once, writes the result to a file as little-endian float64s, and prints
// the seconds that the work took.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"runtime/pprof"
	"time"

	"github.com/fedstreamer/streamer/bench/internal/harness"
	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// work does a job once, and times the part that is measured.
type work func() (result []float64, took time.Duration)

var (
	records    = flag.String("records", "", "run a round on this `file` of records")
	method     = flag.String("method", "mean", "the round's aggregate.method")
	matrix     = flag.String("matrix", "", "accumulate this `file` of float32 rows, each a weight and then the parameters")
	together   = flag.Int("together", 1, "the number of rows for each call of the kernel")
	parameters = flag.Int("parameters", 0, "the size of the model")
	tensors    = flag.Int("tensors", 1, "the number of equal tensors in the model")
	resultPath = flag.String("result", "", "the `file` to write the result to")
	profile    = flag.String("profile", "", "write a CPU profile to this `file`")
	describe   = flag.Bool("describe", false, "name the kernels in use and exit")
)

func main() {
	defer harness.ExitOnFailure("contender")
	flag.Parse()
	if *describe {
		fmt.Println(kernels.Implementation())
		return
	}
	job := prepare()
	if *profile != "" {
		harness.Check(pprof.StartCPUProfile(harness.Must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	requests := bufio.NewScanner(os.Stdin)
	for requests.Scan() {
		result, took := job()
		harness.Check(os.WriteFile(*resultPath, schemas.NewTensor(result).Data, 0o600))
		fmt.Println(took.Seconds())
	}
	harness.Check(requests.Err())
}

func prepare() work {
	if min(*parameters, *tensors, *together) < 1 || *resultPath == "" {
		harness.Fail("give -result, and positive -parameters, -tensors and -together")
	}
	if *records != "" {
		return prepareRound(*records, *method, *parameters, *tensors)
	}
	return prepareKernel(*matrix, *parameters, *together)
}
