package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/consumer"
	"github.com/segmentio/kafka-go/protocol/describegroups"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/heartbeat"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/leavegroup"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"
	"github.com/segmentio/kafka-go/protocol/syncgroup"

	"github.com/fedstreamer/streamer/cluster"
)

// ask sends a request to the group's coordinator. The answer comes with the
// error for its code, since some refusals carry data.
//
// kafka-go encodes the requests, but its Client cannot make them: it loses the error
// codes of heartbeats and of SyncGroup, and cannot read a version 0 subscription.
// Its ConsumerGroup has no static members.
func ask[Response any](ctx context.Context, m *Member, request protocol.Message, timeout time.Duration, code func(Response) int16) (response Response, err error) {
	address, err := m.findCoordinator(ctx)
	if err != nil {
		return response, err
	}
	response, err = call[Response](ctx, m.client, address, request, timeout)
	if err == nil {
		err = refused(code(response), "")
	}
	switch {
	case errors.Is(err, kafkago.UnknownMemberId):
		return response, ErrEvicted
	case errors.Is(err, kafkago.FencedInstanceID):
		return response, ErrReplaced
	case isPassing(err) && ctx.Err() == nil:
		m.mu.Lock()
		m.coordinator = ""
		m.mu.Unlock()
	}
	return response, err
}

// codeAnswer is the answer to a heartbeat or to leaving. kafka-go declares those
// with the error code before the throttle time, and so reads every error as success.
type codeAnswer struct {
	ThrottleTimeMs int32 `kafka:"min=v1,max=v3"`
	ErrorCode      int16 `kafka:"min=v0,max=v3"`
}

func (a *codeAnswer) code() int16 { return a.ErrorCode }

func (m *Member) findCoordinator(ctx context.Context) (string, error) {
	m.mu.Lock()
	address := m.coordinator
	m.mu.Unlock()
	if address != "" {
		return address, nil
	}
	address, err := m.client.findCoordinator(ctx, &findcoordinator.Request{Key: m.config.Name}, "offsets.topic.replication.factor")
	if err != nil {
		return "", err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.coordinator = address
	return address, nil
}

// findCoordinator takes the name of the setting that replicates that coordinator's topic.
func (c *Client) findCoordinator(ctx context.Context, request *findcoordinator.Request, replication string) (address string, _ error) {
	answer, err := call[*findcoordinator.Response](ctx, c, anyBroker, request, connectTimeout)
	if err == nil {
		err = refused(answer.ErrorCode, "")
	}
	if errors.Is(err, kafkago.GroupCoordinatorNotAvailable) {
		return "", fmt.Errorf("%w. If this lasts, check that the brokers' %s, "+
			"which is 3 by default, is no more than the number of brokers", err, replication)
	}
	if err != nil {
		return "", err
	}
	return brokerAddress(answer.Host, answer.Port), nil
}

// rebalanceTimeout outlasts a session, because a rebalance that times out
// keeps a silent static member, and might hand it partitions.
func (m *Member) rebalanceTimeout() time.Duration { return m.config.SessionTimeout() * 3 / 2 }

// rebalance joins the next generation and learns this member's share. If the member
// leads the group, it gives the partitions that it has shared out.
func (m *Member) rebalance(ctx context.Context, end context.CancelCauseFunc) (all map[string][]int32, _ error) {
	joined, err := m.join(ctx, end)
	if err != nil {
		return nil, err
	}
	request := &syncgroup.Request{GroupID: m.config.Name, GenerationID: joined.GenerationID, MemberID: joined.MemberID, GroupInstanceID: m.config.Instance}
	if joined.LeaderID == joined.MemberID {
		if all, err = m.listPartitions(ctx); err != nil {
			return nil, err
		}
		if request.Assignments, err = m.assign(joined.Members, all); err != nil {
			return nil, err
		}
	}
	sent := time.Now()
	answer, err := ask(ctx, m, request, m.rebalanceTimeout()+stallTimeout, func(r *syncgroup.Response) int16 { return r.ErrorCode })
	if err != nil {
		return nil, err
	}
	var encoded consumer.Assignment
	if err := protocol.Unmarshal(answer.Assignments, 0, &encoded); err != nil && len(answer.Assignments) > 0 {
		return nil, fmt.Errorf("reading the assignment: %w", err)
	}
	share := Assignment{Partitions: map[string][]int32{}, UserData: encoded.UserData}
	for _, topic := range encoded.AssignedPartitions {
		share.Partitions[topic.Topic] = topic.Partitions
	}
	m.strategy.Assigned(joined.GenerationID, share)
	m.strategy.Alive(sent)
	return all, nil
}

func (m *Member) join(ctx context.Context, end context.CancelCauseFunc) (*joingroup.Response, error) {
	subscription, err := protocol.Marshal(0, consumer.Subscription{Topics: m.config.Topics, UserData: m.strategy.UserData()})
	if err != nil {
		return nil, err
	}
	request := &joingroup.Request{
		GroupID: m.config.Name, MemberID: m.currentIdentity().id, GroupInstanceID: m.config.Instance,
		SessionTimeoutMS: milliseconds(m.config.SessionTimeout()), RebalanceTimeoutMS: milliseconds(m.rebalanceTimeout()),
		ProtocolType: "consumer", Protocols: []joingroup.RequestProtocol{{Name: m.strategy.Name(), Metadata: subscription}},
	}
	answer, err := ask(ctx, m, request, m.rebalanceTimeout()+stallTimeout, func(r *joingroup.Response) int16 { return r.ErrorCode })
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case err == nil:
		m.identity = identity{id: answer.MemberID, generation: answer.GenerationID, end: end}
	case errors.Is(err, kafkago.MemberIDRequired):
		m.identity = identity{id: answer.MemberID}
	case errors.Is(err, kafkago.InconsistentGroupProtocol):
		err = fmt.Errorf("other consumers use this group; stop them or choose another name: %w", err)
	case errors.Is(err, kafkago.InvalidSessionTimeout):
		err = fmt.Errorf("a session timeout of %s is outside the broker's group.min.session.timeout.ms and group.max.session.timeout.ms: %w", m.config.SessionTimeout(), err)
	}
	return answer, err
}

func (m *Member) assign(members []joingroup.ResponseMember, partitions map[string][]int32) (_ []syncgroup.RequestAssignment, err error) {
	candidates := map[string][]byte{}
	for _, member := range members {
		var subscription consumer.Subscription
		if err := protocol.Unmarshal(member.Metadata, 0, &subscription); err != nil {
			return nil, fmt.Errorf("reading the subscription of member %s: %w", member.MemberID, err)
		}
		candidates[member.MemberID] = subscription.UserData
	}
	shares := m.strategy.Assign(candidates, partitions)
	assignments := make([]syncgroup.RequestAssignment, len(members))
	for i, member := range members {
		share := shares[member.MemberID]
		encoded := consumer.Assignment{UserData: share.UserData}
		for _, topic := range slices.Sorted(maps.Keys(share.Partitions)) {
			encoded.AssignedPartitions = append(encoded.AssignedPartitions, consumer.TopicPartition{Topic: topic, Partitions: share.Partitions[topic]})
		}
		assignments[i].MemberID = member.MemberID
		if assignments[i].Assignment, err = protocol.Marshal(0, encoded); err != nil {
			return nil, err
		}
	}
	return assignments, nil
}

func (m *Member) heartbeat(ctx context.Context) error {
	self, sent := m.currentIdentity(), time.Now()
	if self.generation == 0 {
		return nil
	}
	request := &heartbeat.Request{GroupID: m.config.Name, GenerationID: self.generation, MemberID: self.id, GroupInstanceID: m.config.Instance}
	// Giving up early leaves time to find a coordinator that has moved.
	_, err := ask(ctx, m, request, m.config.SessionTimeout()/2, (*codeAnswer).code)
	if err == nil || errors.Is(err, kafkago.RebalanceInProgress) {
		m.strategy.Alive(sent)
	}
	if isStale(err) {
		self.end(errRejoin)
		return nil
	}
	return err
}

// tryCommit keeps a refused commit from ending the membership, as offsets serve
// only to show lag. They stay pending, and a heartbeat reports an eviction.
func (m *Member) tryCommit(ctx context.Context) error {
	_ = m.commit(ctx)
	return nil
}

func (m *Member) commit(ctx context.Context) error {
	m.mu.Lock()
	self, offsets := m.identity, maps.Clone(m.offsets)
	m.mu.Unlock()
	if len(offsets) == 0 || self.generation == 0 {
		return nil
	}
	byTopic := map[string][]offsetcommit.RequestPartition{}
	for source, offset := range offsets {
		byTopic[source.Topic] = append(byTopic[source.Topic],
			offsetcommit.RequestPartition{PartitionIndex: source.Index, CommittedOffset: offset, CommittedLeaderEpoch: -1})
	}
	request := &offsetcommit.Request{GroupID: m.config.Name, GenerationID: self.generation, MemberID: self.id, GroupInstanceID: m.config.Instance}
	for topic, partitions := range byTopic {
		request.Topics = append(request.Topics, offsetcommit.RequestTopic{Name: topic, Partitions: partitions})
	}
	if _, err := ask(ctx, m, request, stallTimeout, firstCommitError); err != nil {
		return fmt.Errorf("committing offsets: %w", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.offsets, func(source cluster.Partition, offset int64) bool {
		committed, sent := offsets[source]
		return sent && committed == offset
	})
	return nil
}

func firstCommitError(answer *offsetcommit.Response) int16 {
	for _, topic := range answer.Topics {
		for _, partition := range topic.Partitions {
			if partition.ErrorCode != 0 {
				return partition.ErrorCode
			}
		}
	}
	return 0
}

func (m *Member) leave(ctx context.Context) error {
	leaver := leavegroup.RequestMember{MemberID: m.currentIdentity().id, GroupInstanceID: m.config.Instance}
	if leaver.MemberID == "" && leaver.GroupInstanceID == "" {
		return nil
	}
	request := &leavegroup.Request{GroupID: m.config.Name, Members: []leavegroup.RequestMember{leaver}}
	// One more try finds a coordinator that has moved, without waiting for one that is down.
	_, err := retryFor(ctx, time.Millisecond, isPassing, func() (*codeAnswer, error) {
		return ask(ctx, m, request, leaveTimeout, (*codeAnswer).code)
	})
	return err
}

// GroupSize counts the members of a consumer group.
func (c *Client) GroupSize(ctx context.Context, group string) (int, error) {
	outsider, request := c.NewMember(GroupConfig{Name: group}, nil), &describegroups.Request{Groups: []string{group}}
	return retryBriefly(ctx, isPassing, func() (members int, err error) {
		_, err = ask(ctx, outsider, request, connectTimeout, func(r *describegroups.Response) (code int16) {
			for _, described := range r.Groups {
				members, code = len(described.Members), described.ErrorCode
			}
			return code
		})
		if err != nil {
			return 0, fmt.Errorf("describing consumer group %s: %w", group, err)
		}
		return members, nil
	})
}
