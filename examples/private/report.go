package main

import (
	"fmt"
	"io"
	"slices"
)

// lossBlock is how many rounds a point of the loss curve averages. One round's loss is mostly noise.
const lossBlock = 25

func printAccuracies(out io.Writer, outcomes []outcome) {
	fmt.Fprintf(out, "\n%-12s%-9s%5s%8s  %s\n", "", "schedule", "rate", "ε", "test accuracy: mean [each seed]")
	for _, o := range outcomes {
		epsilon := "none"
		if o.mechanism.private {
			epsilon = fmt.Sprintf("%.4f", o.runs[0].epsilon)
		}
		fmt.Fprintf(out, "%-12s%-9s%5g%8s  %.2f %.2f\n",
			o.mechanism.name, o.setting.schedule, o.setting.rate, epsilon, mean(o.accuracies), o.accuracies)
	}
}

// printLosses shows one run of each mechanism, since a mean over seeds has less noise than the budget buys.
func printLosses(out io.Writer, outcomes []outcome) {
	fmt.Fprintf(out, "\nLoss with the first seed, in means of %d rounds\n", lossBlock)
	for _, o := range outcomes {
		if !o.mechanism.private {
			continue
		}
		first := o.runs[0]
		fmt.Fprintf(out, "%-12s%-9s%.2f, with noise of deviation %.2f a round\n", o.mechanism.name, "released", blockMeans(first.releasedLoss), first.lossStddev)
		fmt.Fprintf(out, "%-12s%-9s%.2f\n", o.mechanism.name, "true", blockMeans(first.trueLoss))
	}
}

func blockMeans(values []float64) (means []float64) {
	for block := range slices.Chunk(values, lossBlock) {
		means = append(means, mean(block))
	}
	return means
}
