package sources

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"sync"

	"github.com/fedstreamer/streamer/schemas"
)

// FederatedDataSource is a population of clients for a simulation.
type FederatedDataSource interface {
	// FederatedType is the type of a selection.
	FederatedType() schemas.FederatedType
	// Iterator starts from the beginning.
	Iterator() FederatedDataSourceIterator
}

// FederatedDataSourceIterator draws the clients of one round after another. Its
// binary form is its position: unmarshal that into a new iterator of the same
// source to go on with the same draws.
type FederatedDataSourceIterator interface {
	FederatedType() schemas.FederatedType
	// Select draws k distinct clients uniformly, in random order and
	// independently of earlier draws. K is from 0 to the number of clients.
	Select(ctx context.Context, k int) (schemas.ClientValues, error)
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

// Selections yields a Select of k clients for as long as the loop goes on, or
// until it has yielded an error.
func Selections(ctx context.Context, iterator FederatedDataSourceIterator, k int) iter.Seq2[schemas.ClientValues, error] {
	return func(yield func(schemas.ClientValues, error) bool) {
		for {
			if clients, err := iterator.Select(ctx, k); !yield(clients, err) || err != nil {
				return
			}
		}
	}
}

// NewClientIDDataSource makes a source of type {string}@CLIENTS. Ids may repeat.
func NewClientIDDataSource(ids []string, seed uint64) (FederatedDataSource, error) {
	return newPopulation(schemas.StringType{}, ids, seed)
}

// NewDatasetDataSource makes a source of type {element*}@CLIENTS, with one
// dataset for each client. An element is what schemas.Conform takes.
func NewDatasetDataSource[E any](element schemas.Type, datasets [][]E, seed uint64) (FederatedDataSource, error) {
	return newPopulation(schemas.SequenceType{Element: element}, datasets, seed)
}

type population struct {
	t       schemas.FederatedType
	clients schemas.ClientValues
	seed    uint64
	// header starts a saved position: its format, and a digest of the clients.
	header []byte
}

const positionFormat = "streamer-selection-1:"

func newPopulation(member schemas.Type, clients any, seed uint64) (FederatedDataSource, error) {
	p := &population{t: schemas.AtClients(member), seed: seed}
	if err := schemas.CheckType(p.t); err != nil {
		return nil, err
	}
	conformed, err := schemas.Conform(p.t, clients)
	if err != nil {
		return nil, err
	}
	p.clients = conformed.(schemas.ClientValues)
	if len(p.clients) == 0 {
		return nil, errors.New("a data source needs at least one client")
	}
	digest := sha256.New()
	for _, client := range p.clients {
		leaves := schemas.Flatten(client)
		_, _ = fmt.Fprintf(digest, "%d\n", len(leaves))
		for _, leaf := range leaves {
			if tensor, ok := leaf.Value.(schemas.Tensor); ok {
				_, _ = fmt.Fprintf(digest, "%v\n%s", tensor.Shape, tensor.Data)
			} else {
				_, _ = fmt.Fprintf(digest, "%q", leaf.Value)
			}
		}
	}
	p.header = digest.Sum([]byte(positionFormat))
	return p, nil
}

func (p *population) FederatedType() schemas.FederatedType { return p.t }

func (p *population) Iterator() FederatedDataSourceIterator {
	return &selector{population: p, random: rand.NewPCG(p.seed, 0)}
}

type selector struct {
	population *population
	mutex      sync.Mutex
	random     *rand.PCG
}

func (s *selector) FederatedType() schemas.FederatedType { return s.population.t }

// Select shuffles only the first k places, so its cost does not follow the population.
func (s *selector) Select(ctx context.Context, k int) (schemas.ClientValues, error) {
	clients := s.population.clients
	if k < 0 || k > len(clients) {
		return nil, fmt.Errorf("cannot select %d of %d clients", k, len(clients))
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	random, selected, moved := rand.New(s.random), make(schemas.ClientValues, k), make(map[int]any, k)
	at := func(place int) any {
		if client, found := moved[place]; found {
			return client
		}
		return clients[place]
	}
	for i := range selected {
		place := i + random.IntN(len(clients)-i)
		selected[i], moved[place] = at(place), at(i)
	}
	return selected, nil
}

func (s *selector) MarshalBinary() ([]byte, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.random.AppendBinary(bytes.Clone(s.population.header))
}

func (s *selector) UnmarshalBinary(data []byte) error {
	if !bytes.HasPrefix(data, []byte(positionFormat)) {
		return errors.New("the bytes are not an iterator's position in a format that this Streamer reads")
	}
	position, same := bytes.CutPrefix(data, s.population.header)
	if !same {
		return errors.New("the position was saved from a data source with other clients")
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if err := s.random.UnmarshalBinary(position); err != nil {
		return fmt.Errorf("the position is damaged: %w", err)
	}
	return nil
}
