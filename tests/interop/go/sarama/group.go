package main

import (
	"cmp"
	"context"
	"log"
	"time"

	"github.com/IBM/sarama"

	"sapwood/interop/contract"
)

func (c client) Group(ctx context.Context, membership contract.Membership) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	timing := &config.Consumer.Group
	timing.Session.Timeout = cmp.Or(membership.SessionTimeout, timing.Session.Timeout)
	timing.Heartbeat.Interval = cmp.Or(membership.HeartbeatInterval, timing.Heartbeat.Interval)
	group, err := sarama.NewConsumerGroup(c.brokers, membership.Group, config)
	if err != nil {
		return err
	}

	// Consume returns at each rebalance, and fails while the broker is down.
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{c.topic}, printer{}); err != nil {
			log.Print(err)
			time.Sleep(config.Metadata.Retry.Backoff)
		}
	}
	return group.Close()
}

type printer struct{}

func (printer) Setup(session sarama.ConsumerGroupSession) error {
	contract.Announce("assigned", session.Claims())
	return nil
}

func (printer) Cleanup(session sarama.ConsumerGroupSession) error {
	contract.Announce("revoked", session.Claims())
	return nil
}

func (printer) ConsumeClaim(
	session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim,
) error {
	for message := range claim.Messages() {
		contract.Emit(toRecord(message))
		session.MarkMessage(message, "")
	}
	return nil
}
