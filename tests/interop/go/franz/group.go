package main

import (
	"context"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"

	"sapwood/interop/contract"
)

func (f franz) Group(ctx context.Context, membership contract.Membership) error {
	options := []kgo.Opt{
		kgo.ConsumerGroup(membership.Group),
		kgo.ConsumeTopics(f.topic),
		// Otherwise a partition can be handed over between a poll and the printing of its records.
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(announce("assigned")),
		kgo.OnPartitionsLost(announce("revoked")),
		kgo.OnPartitionsRevoked(commitAndRevoke),
	}
	if membership.SessionTimeout != 0 {
		options = append(options, kgo.SessionTimeout(membership.SessionTimeout))
	}
	if membership.HeartbeatInterval != 0 {
		options = append(options, kgo.HeartbeatInterval(membership.HeartbeatInterval))
	}
	client, err := f.connect(options...)
	if err != nil {
		return err
	}
	defer client.Close()

	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		// The library recovers from these by itself, as when the broker restarts.
		if err := fetches.Err(); err != nil && ctx.Err() == nil {
			log.Print(err)
		}
		fetches.EachRecord(func(message *kgo.Record) { contract.Emit(toRecord(message)) })
		client.AllowRebalance()
	}
	return nil
}

func announce(change string) func(context.Context, *kgo.Client, map[string][]int32) {
	return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		contract.Announce(change, partitions)
	}
}

// commitAndRevoke takes the place of the default callback, which commits too.
func commitAndRevoke(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
	if err := client.CommitUncommittedOffsets(ctx); err != nil {
		log.Print(err)
	}
	contract.Announce("revoked", partitions)
}
