// Command contender is Streamer's side of the benchmark that bench/run starts.
//
// It loads its input first. Then, for each line on standard input, it does the
// work once, writes the result to a file as little-endian float64s, and prints
// the seconds that the work took.
package main

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/pprof"
	"time"

	"github.com/fedstreamer/streamer/internal/kernels"
	"github.com/fedstreamer/streamer/schemas"
)

// work does a job once, and times the part that is measured.
type work func() (result []float64, took time.Duration, err error)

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
	flag.Parse()
	if *describe {
		fmt.Println(kernels.Implementation())
		return
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "contender:", err)
		os.Exit(1)
	}
}

func run() error {
	job, err := prepare()
	if err != nil {
		return err
	}
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	requests := bufio.NewScanner(os.Stdin)
	for requests.Scan() {
		result, took, err := job()
		if err != nil {
			return err
		}
		if err := os.WriteFile(*resultPath, schemas.NewTensor(result).Data, 0o600); err != nil {
			return err
		}
		fmt.Println(took.Seconds())
	}
	return requests.Err()
}

func prepare() (work, error) {
	switch {
	case *parameters < 1 || *tensors < 1 || *together < 1 || *resultPath == "":
		return nil, errors.New("give -result, and positive -parameters, -tensors and -together")
	case *records != "":
		return prepareRound(*records, *method, *parameters, *tensors)
	default:
		return prepareKernel(*matrix, *parameters, *together)
	}
}
