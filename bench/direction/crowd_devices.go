package main

import (
	"bytes"
	"container/heap"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fedstreamer/streamer/internal/format/gatewayapi"
	"github.com/fedstreamer/streamer/internal/system/wait"
	"github.com/fedstreamer/streamer/pipeline/devices"
)

const (
	connections = 128
	// trainsFor is how long a device of a crowd takes over a task.
	trainsFor = time.Second
	tick      = 2 * time.Millisecond
)

// member is a device of a crowd. It has no goroutine or connection, only a time to act.
type member struct {
	number int
	due    time.Time
	seen   bool
	// task is the one that it trains for, and finished the id of the last.
	task     *devices.Task
	finished int64
}

// agenda is a heap.Interface, with the member that is due first on top.
type agenda []*member

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].due.Before(a[j].due) }
func (a agenda) Swap(i, j int)      { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(m any)        { *a = append(*a, m.(*member)) }

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

// crowd plays many devices over a few connections.
type crowd struct {
	url  string
	http *http.Client

	mutex sync.Mutex
	// Those that train come first, or a backlog of check-ins here would make their tasks expire.
	training, waiting agenda

	checkIns, seen atomic.Int64
}

// newCrowd has its members arrive evenly over a time.
func newCrowd(url string, size int, arrival time.Duration) *crowd {
	c := &crowd{url: url, http: &http.Client{Transport: &http.Transport{MaxConnsPerHost: connections, MaxIdleConnsPerHost: connections}}}
	now := time.Now()
	for i := range size {
		c.schedule(&member{number: i, due: now.Add(arrival * time.Duration(i) / time.Duration(size))})
	}
	return c
}

// play returns nil when the context ends.
func (c *crowd) play(ctx context.Context) error {
	defer c.http.CloseIdleConnections()
	group, playing := errgroup.WithContext(ctx)
	due := make(chan *member)
	group.Go(func() error {
		defer close(due)
		for playing.Err() == nil {
			next := c.takeDue()
			if next == nil {
				// Its only error is the context's, which ends the loop.
				_ = wait.For(playing, tick)
				continue
			}
			select {
			case due <- next:
			case <-playing.Done():
			}
		}
		return nil
	})
	for range connections {
		group.Go(func() error {
			for m := range due {
				if err := c.act(playing, m); err != nil && ctx.Err() == nil {
					return err
				}
				c.schedule(m)
			}
			return nil
		})
	}
	return group.Wait()
}

func (c *crowd) schedule(m *member) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if m.task != nil {
		heap.Push(&c.training, m)
	} else {
		heap.Push(&c.waiting, m)
	}
}

func (c *crowd) takeDue() *member {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, a := range []*agenda{&c.training, &c.waiting} {
		if a.Len() > 0 && time.Until((*a)[0].due) <= 0 {
			return heap.Pop(a).(*member)
		}
	}
	return nil
}

// act takes a member's next step, and sets when the one after is due.
func (c *crowd) act(ctx context.Context, m *member) error {
	if task := m.task; task != nil {
		m.task, m.finished, m.due = nil, task.ID, time.Now()
		_, err := c.call(ctx, m, http.MethodPost, "/v1/updates", map[string]any{"round": task.Round, "w": [features]float32{1}})
		return err
	}
	answer, err := c.call(ctx, m, http.MethodPost, gatewayapi.CheckInPath, map[string]any{"finished": m.finished})
	if err != nil {
		return err
	}
	var task devices.Task
	if err := json.Unmarshal(answer, &task); err != nil {
		return err
	}
	c.checkIns.Add(1)
	if !m.seen {
		m.seen = true
		c.seen.Add(1)
	}
	if task.Kind != devices.Train {
		m.due = time.Now().Add(time.Duration(task.RetryAfter * float64(time.Second)))
		return nil
	}
	_, err = c.call(ctx, m, http.MethodGet, fmt.Sprint("/v1/model?round=", task.Release), nil)
	m.task, m.due = &task, time.Now().Add(trainsFor)
	return err
}

// call takes any refusal as a failure of the run.
func (c *crowd) call(ctx context.Context, m *member, method, path string, members map[string]any) (_ []byte, err error) {
	var body []byte
	if members != nil {
		if body, err = json.Marshal(members); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set(gatewayapi.ClientHeader, fmt.Sprint("device-", m.number))
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode/100 != 2 {
		err = fmt.Errorf("%s %s gave %s: %s", method, path, response.Status, answer)
	}
	return answer, err
}
