package privacyaudit

var cases = []auditCase{
	{name: "training", sizes: usualSizes, prepare: training},
	{name: "blt", sizes: sizes{quick: []shape{{250, 4}}, long: []shape{{1500, 4}}}, prepare: correlated, slow: true},
	{name: "metrics", sizes: sizes{quick: []shape{{1, 250}}, long: []shape{{1, 2000}}}, prepare: withMetric, slow: true},
	{name: "count", sizes: usualSizes, prepare: aggregate("select: [count]", "count")},
	{name: "sum", sizes: usualSizes, prepare: aggregate("select: [sum(v)], clamp: [{column: v, min: -10, max: 10}]", "v_sum")},
	{name: "listed sum", sizes: usualSizes, prepare: listed("sum(v)", "v_sum"), slow: true},
	{name: "laplace", sizes: usualSizes, prepare: withLaplace, slow: true},
	{name: "variance", sizes: usualSizes, prepare: listed("variance(v)", "v_variance"), slow: true, weak: true},
	{name: "quantile", sizes: usualSizes, prepare: listed("p99(v)", "v_p99"), slow: true, weak: true},
	{name: "group", sizes: usualSizes, prepare: appearance},
	{name: "odd cell", sizes: usualSizes, prepare: oddCell, weak: true},
}

// huge is far beyond every clip and clamp.
const huge = 1000.0
