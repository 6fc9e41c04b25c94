package contract

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"
)

// Membership is what the group command asks for. A zero duration means the library's default.
type Membership struct {
	Group             string
	SessionTimeout    time.Duration
	HeartbeatInterval time.Duration
}

// Announce prints that partitions, listed by topic, were "assigned" or "revoked".
func Announce(change string, partitions map[string][]int32) {
	names := []string{}
	for topic, indexes := range partitions {
		for _, index := range indexes {
			names = append(names, fmt.Sprintf("%s-%d", topic, index))
		}
	}
	printLine(map[string][]string{change: names})
}

func parseMembership(group string, settings []string) Membership {
	membership := Membership{Group: group}
	for _, setting := range settings {
		switch key, value, _ := strings.Cut(setting, "="); key {
		case "session.timeout.ms":
			membership.SessionTimeout = time.Duration(number(value)) * time.Millisecond
		case "heartbeat.interval.ms":
			membership.HeartbeatInterval = time.Duration(number(value)) * time.Millisecond
		default:
			log.Fatalf("unknown setting %s", key)
		}
	}
	return membership
}

func untilStdinEnds() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, err := io.Copy(io.Discard, os.Stdin)
		check(err)
	}()
	return ctx
}
