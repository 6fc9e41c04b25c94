"""Kafka's command-line tools, under the names of their scripts."""

from harness.paths import PEERS
from harness.process import Command, run

_MAIN_CLASSES = {
    "kafka-acls": "AclCommand",
    "kafka-broker-api-versions": "BrokerApiVersionsCommand",
    "kafka-configs": "ConfigCommand",
    "kafka-console-consumer": "consumer.ConsoleConsumer",
    "kafka-console-producer": "ConsoleProducer",
    "kafka-consumer-groups": "consumer.group.ConsumerGroupCommand",
    "kafka-consumer-perf-test": "ConsumerPerformance",
    "kafka-delete-records": "DeleteRecordsCommand",
    "kafka-dump-log": "DumpLogSegments",
    "kafka-get-offsets": "GetOffsetShell",
    "kafka-leader-election": "LeaderElectionCommand",
    "kafka-log-dirs": "LogDirsCommand",
    "kafka-metadata-quorum": "MetadataQuorumCommand",
    "kafka-producer-perf-test": "ProducerPerformance",
    "kafka-reassign-partitions": "reassign.ReassignPartitionsCommand",
    "kafka-topics": "TopicCommand",
    "kafka-transactions": "TransactionsCommand",
}


def java(main_class: str, jars: str = "jars") -> Command:
    """A JVM that starts quickly and logs only trouble."""
    return [
        "java",
        "-Xmx1g",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        f"{PEERS}/classes:{PEERS}/{jars}/*",
        main_class,
    ]


def tool_command(name: str) -> Command:
    return java(f"org.apache.kafka.tools.{_MAIN_CLASSES[name]}")


def tool(name: str, bootstrap: str, arguments: str, stdin: str = "") -> str:
    """Runs a tool against a broker, with arguments split at spaces, and returns its stdout."""
    command = [*tool_command(name), "--bootstrap-server", bootstrap, *arguments.split()]
    return run(command, stdin.encode()).stdout.decode()


def refusal(name: str, bootstrap: str, arguments: str) -> str:
    """Runs a tool that must fail, and returns all that it printed."""
    done = run(
        [*tool_command(name), "--bootstrap-server", bootstrap, *arguments.split()], exit_code=1
    )
    return (done.stdout + done.stderr).decode()


def transcript(name: str, bootstrap: str, arguments: str) -> str:
    """As `tool`, followed by stderr, where some tools put notices and failures that exit 0."""
    done = run([*tool_command(name), "--bootstrap-server", bootstrap, *arguments.split()])
    return (done.stdout + done.stderr).decode()
