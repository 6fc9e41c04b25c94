// Command visit takes TOPIC FILE..., writes a record through franz-go with each file of librdkafka's
// properties, and prints "ok" or why it failed.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func main() {
	for _, path := range os.Args[2:] {
		if err := visit(os.Args[1], path); err != nil {
			fmt.Println(err)
		} else {
			fmt.Println("ok")
		}
	}
}

func visit(topic, path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	settings := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		settings[key] = value
	}
	options := append(login(settings), kgo.SeedBrokers(settings["bootstrap.servers"]))
	if strings.HasSuffix(settings["security.protocol"], "SSL") {
		config, err := tlsConfig(settings)
		if err != nil {
			return err
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.Close()
	// A record would be retried for ever.
	if err := client.Ping(context.Background()); err != nil {
		return err
	}
	return client.ProduceSync(context.Background(), &kgo.Record{Topic: topic, Value: []byte("franz-go")}).FirstErr()
}

func login(settings map[string]string) []kgo.Opt {
	user, password := settings["sasl.username"], settings["sasl.password"]
	switch settings["sasl.mechanism"] {
	case "PLAIN":
		return []kgo.Opt{kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism())}
	case "SCRAM-SHA-256":
		return []kgo.Opt{kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism())}
	case "SCRAM-SHA-512":
		return []kgo.Opt{kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism())}
	}
	return nil
}

func tlsConfig(settings map[string]string) (*tls.Config, error) {
	authority, err := os.ReadFile(settings["ssl.ca.location"])
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(authority)
	if key := settings["ssl.key.location"]; key != "" {
		own, err := tls.LoadX509KeyPair(settings["ssl.certificate.location"], key)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{own}
	}
	return config, nil
}
