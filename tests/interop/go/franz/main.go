// Command franz is franz-go behind the suite's contract.
package main

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"sapwood/interop/contract"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

type franz struct{ bootstrap, topic string }

func main() {
	contract.Main(func(bootstrap, topic string) contract.Client { return franz{bootstrap, topic} })
}

func (f franz) connect(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(f.bootstrap))...)
}

func (f franz) Produce(codec string, records []contract.Record) error {
	var options []kgo.Opt
	if codec != "default" {
		options = append(options, kgo.ProducerBatchCompression(codecs[codec]))
	}
	client, err := f.connect(options...)
	if err != nil {
		return err
	}
	defer client.Close()

	var messages []*kgo.Record
	for _, record := range records {
		message := &kgo.Record{Topic: f.topic, Key: record.Key, Value: record.Value}
		for _, h := range record.Headers {
			message.Headers = append(message.Headers, kgo.RecordHeader{Key: h.Key, Value: h.Value})
		}
		messages = append(messages, message)
	}
	return client.ProduceSync(context.Background(), messages...).FirstErr()
}

func (f franz) Consume(partitions int32, count int, emit func(contract.Record)) error {
	starts := map[int32]kgo.Offset{}
	for partition := range partitions {
		starts[partition] = kgo.NewOffset().AtStart()
	}
	client, err := f.connect(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{f.topic: starts}))
	if err != nil {
		return err
	}
	defer client.Close()

	for count > 0 {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(message *kgo.Record) { emit(toRecord(message)) })
		count -= fetches.NumRecords()
	}
	return nil
}

func (f franz) OffsetAt(millis int64) (int64, error) {
	client, err := f.connect()
	if err != nil {
		return 0, err
	}
	defer client.Close()

	query := kmsg.NewListOffsetsRequestTopicPartition()
	query.Timestamp = millis
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{
		{Topic: f.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{query}},
	}
	response, err := request.RequestWith(context.Background(), client)
	if err != nil {
		return 0, err
	}
	found := response.Topics[0].Partitions[0]
	return found.Offset, kerr.ErrorForCode(found.ErrorCode)
}

func toRecord(message *kgo.Record) contract.Record {
	headers := []contract.Header{}
	for _, h := range message.Headers {
		headers = append(headers, contract.Header{Key: h.Key, Value: h.Value})
	}
	return contract.Record{
		Partition: message.Partition,
		Offset:    message.Offset,
		Timestamp: message.Timestamp.UnixMilli(),
		Key:       message.Key,
		Value:     message.Value,
		Headers:   headers,
	}
}
