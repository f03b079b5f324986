package main

import "github.com/fedstreamer/streamer/schemas"

// axis is one way in which a job grows.
type axis struct {
	name string
	// from is the smaller size, and unit says of what.
	from int
	unit string
	job  func(size int) job
}

var axes = []axis{
	{"clients", 100_000, "clients in one round", func(size int) job {
		return job{clients: size, rounds: 1, tensors: 1, partitions: 4}
	}},
	{"rounds", 100, "rounds of 100 clients", func(size int) job {
		return job{clients: 100, rounds: size, tensors: 1, partitions: 4}
	}},
	{"tensors", 500, "tensors, 10 rounds of 50 clients", func(size int) job {
		return job{clients: 50, rounds: 10, tensors: size, partitions: 4}
	}},
	{"partitions", 100, "partitions with 25 clients each, 20 rounds", func(size int) job {
		return job{clients: 25 * size, rounds: 20, tensors: 1, partitions: size}
	}},
	{"waiting", 30_000, "updates sent rounds ahead, by 500 clients", func(size int) job {
		return job{clients: 500, rounds: size/500 + 1, tensors: 1, partitions: 4, ahead: true}
	}},
	{"rejected", 30_000, "rejected records, among a third as many sound", func(size int) job {
		return job{clients: size / 3, rounds: 1, tensors: 1, partitions: 4, spoiled: true}
	}},
	{"unfinished", 100, "uploads that never finish, one in each round", func(size int) job {
		return job{clients: 100, rounds: size, tensors: 1, partitions: 4, cutOff: true}
	}},
}

// job describes a topic, in which every client has one sound update for each round.
type job struct {
	clients, rounds, tensors, partitions int
	// ahead has each client send all its rounds at once, the last first.
	ahead bool
	// spoiled puts a record for each of the faults before every sound update.
	spoiled bool
	// cutOff begins each round with the first chunk of an update that has no more.
	cutOff bool
}

var faults = []schemas.Reason{schemas.ReasonMalformed, schemas.ReasonNonFinite, schemas.ReasonEarly}

// sent is what a record holds. It is a sound update unless it has a fault.
type sent struct {
	client, round int
	fault         schemas.Reason
}

func (j job) records() int {
	switch {
	case j.spoiled:
		return j.rounds * j.clients * (len(faults) + 1)
	case j.cutOff:
		return j.rounds * (j.clients + 1)
	default:
		return j.rounds * j.clients
	}
}

// record gives the topic's records in the order of their timestamps.
func (j job) record(i int) (s sent) {
	switch {
	case j.ahead:
		return sent{client: i / j.rounds, round: j.rounds - i%j.rounds}
	case j.spoiled:
		if kind := i % (len(faults) + 1); kind < len(faults) {
			s.fault = faults[kind]
		}
		i /= len(faults) + 1
	case j.cutOff:
		round, place := i/(j.clients+1), i%(j.clients+1)
		if place == 0 {
			return sent{client: j.clients + round, round: round + 1, fault: schemas.ReasonIncomplete}
		}
		i -= round + 1
	}
	s.client, s.round = i%j.clients, i/j.clients+1
	return s
}

// value is the first element of a client's first tensor. Sums of it are exact in any order.
func value(client, round int) float32 { return float32(client%1000 + round) }

// mean is what the first tensor's first element must be after a round.
func (j job) mean(round int) float32 {
	whole, rest := j.clients/1000, j.clients%1000
	sum := whole*999*1000/2 + rest*(rest-1)/2 + j.clients*round
	return float32(float64(sum) / float64(j.clients))
}
