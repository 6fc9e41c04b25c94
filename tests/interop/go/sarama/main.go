// Command sarama is IBM's sarama behind the suite's contract.
package main

import (
	"github.com/IBM/sarama"

	"sapwood/interop/contract"
)

type client struct {
	brokers []string
	topic   string
}

func main() {
	contract.Main(func(bootstrap, topic string) contract.Client {
		return client{[]string{bootstrap}, topic}
	})
}

func (c client) Produce(codec string, records []contract.Record) error {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true // A SyncProducer does not start without it.
	if codec != "default" {
		if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
			return err
		}
	}
	producer, err := sarama.NewSyncProducer(c.brokers, config)
	if err != nil {
		return err
	}
	defer producer.Close()

	var messages []*sarama.ProducerMessage
	for _, record := range records {
		message := &sarama.ProducerMessage{
			Topic: c.topic,
			Key:   encoder(record.Key),
			Value: encoder(record.Value),
		}
		for _, h := range record.Headers {
			header := sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value}
			message.Headers = append(message.Headers, header)
		}
		messages = append(messages, message)
	}
	return producer.SendMessages(messages)
}

func (c client) Consume(partitions int32, count int, emit func(contract.Record)) error {
	consumer, err := sarama.NewConsumer(c.brokers, sarama.NewConfig())
	if err != nil {
		return err
	}
	defer consumer.Close()

	merged := make(chan *sarama.ConsumerMessage)
	for partition := range partitions {
		reader, err := consumer.ConsumePartition(c.topic, partition, sarama.OffsetOldest)
		if err != nil {
			return err
		}
		defer reader.AsyncClose()
		go func() {
			for message := range reader.Messages() {
				merged <- message
			}
		}()
	}
	for range count {
		emit(toRecord(<-merged))
	}
	return nil
}

func (c client) OffsetAt(millis int64) (int64, error) {
	connection, err := sarama.NewClient(c.brokers, sarama.NewConfig())
	if err != nil {
		return 0, err
	}
	defer connection.Close()
	return connection.GetOffset(c.topic, 0, millis)
}

// encoder keeps a null a nil interface, which is what sarama's partitioner looks for.
func encoder(bytes contract.Bytes) sarama.Encoder {
	if bytes == nil {
		return nil
	}
	return sarama.ByteEncoder(bytes)
}

func toRecord(message *sarama.ConsumerMessage) contract.Record {
	headers := []contract.Header{}
	for _, h := range message.Headers {
		headers = append(headers, contract.Header{Key: string(h.Key), Value: h.Value})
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
