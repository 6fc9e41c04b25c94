package main

import (
	"context"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const openFor = 100 * time.Millisecond

// Copy implements contract.Copier.
func (f franz) Copy(output, id string) error {
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(f.bootstrap),
		kgo.TransactionalID(id),
		kgo.ConsumerGroup(output),
		kgo.InstanceID(id),
		kgo.ConsumeTopics(f.topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)
	if err != nil {
		return err
	}
	ctx := context.Background()
	// This aborts what its predecessor left open, whose offsets would otherwise stay pending.
	if _, _, err := session.Client().ProducerID(ctx); err != nil {
		return err
	}
	for {
		fetches := session.PollFetches(ctx)
		// The library recovers from these by itself, as when the broker restarts.
		if err := fetches.Err(); err != nil {
			log.Print(err)
		}
		var copies []*kgo.Record
		fetches.EachRecord(func(it *kgo.Record) {
			copies = append(copies, &kgo.Record{Topic: output, Key: it.Key, Value: it.Value})
		})
		if err := session.Begin(); err != nil {
			return err
		}
		failure := session.ProduceSync(ctx, copies...).FirstErr()
		time.Sleep(openFor)
		if _, err := session.End(ctx, failure == nil); err != nil {
			return err
		}
	}
}
