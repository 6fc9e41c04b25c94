// Package contract is the command line and the JSON lines described in the suite's README.md.
package contract

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
)

// Client is one Kafka library, bound to a broker and a topic.
type Client interface {
	Produce(codec string, records []Record) error
	Consume(partitions int32, count int, emit func(Record)) error
	OffsetAt(millis int64) (int64, error)
	// Group reads as a member of a group until ctx is done, and then commits and leaves.
	Group(ctx context.Context, membership Membership) error
}

// Copier is a Client that can copy its topic in transactions. It returns only on a failure.
type Copier interface {
	Copy(output, id string) error
}

// Record is one line. Its place and timestamp are set only on output.
type Record struct {
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset"`
	Timestamp int64    `json:"timestamp"`
	Key       Bytes    `json:"key"`
	Value     Bytes    `json:"value"`
	Headers   []Header `json:"headers"`
}

// Header is one of a record's headers.
type Header struct {
	Key   string `json:"key"`
	Value Bytes  `json:"value"`
}

// Bytes is hexadecimal in JSON, and keeps nil apart from empty.
type Bytes []byte

// MarshalJSON implements json.Marshaler.
func (b Bytes) MarshalJSON() ([]byte, error) {
	if b == nil {
		return []byte("null"), nil
	}
	return json.Marshal(hex.EncodeToString(b))
}

// UnmarshalText implements encoding.TextUnmarshaler, which is not called for null.
func (b *Bytes) UnmarshalText(text []byte) (err error) {
	*b, err = hex.AppendDecode([]byte{}, text)
	return err
}

// Main runs the command in os.Args, and exits with 1 if it fails.
func Main(open func(bootstrap, topic string) Client) {
	client, args := open(os.Args[2], os.Args[3]), os.Args[4:]
	switch os.Args[1] {
	case "produce":
		check(client.Produce(args[0], readRecords()))
	case "consume":
		check(client.Consume(int32(number(args[0])), int(number(args[1])), Emit))
	case "group":
		check(client.Group(untilStdinEnds(), parseMembership(args[0], args[1:])))
	case "copy":
		check(client.(Copier).Copy(args[0], args[1]))
	case "offsets-at":
		for _, millis := range args {
			offset, err := client.OffsetAt(number(millis))
			check(err)
			fmt.Println(offset)
		}
	default:
		log.Fatalf("unknown command %s", os.Args[1])
	}
}

// Emit prints a record. Several goroutines may call it at once.
func Emit(record Record) {
	printLine(record)
}

func printLine(value any) {
	line, err := json.Marshal(value)
	check(err)
	_, err = fmt.Printf("%s\n", line)
	check(err)
}

func readRecords() (records []Record) {
	for in := json.NewDecoder(os.Stdin); in.More(); {
		var record Record
		check(in.Decode(&record))
		records = append(records, record)
	}
	return records
}

func number(text string) int64 {
	value, err := strconv.ParseInt(text, 10, 64)
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
