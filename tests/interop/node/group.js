// The `group` command: one member of a consumer group.
import { text } from "node:stream/consumers";

/** @import { EachMessagePayload, Kafka } from "kafkajs" */

/** @type {Record<string, string>} */
const OPTIONS = {
  "session.timeout.ms": "sessionTimeout",
  "heartbeat.interval.ms": "heartbeatInterval",
};

/** @param {string} setting */
function toOption(setting) {
  const [key, value] = setting.split("=");
  if (!(key in OPTIONS)) {
    throw new Error(`unknown setting ${key}`);
  }
  return [OPTIONS[key], Number(value)];
}

/** @param {object} line */
function print(line) {
  process.stdout.write(`${JSON.stringify(line)}\n`);
}

/** @param {Buffer | string | null | undefined} bytes */
function hex(bytes) {
  return bytes?.toString("hex") ?? null;
}

/** @param {EachMessagePayload} payload */
async function printRecord({ partition, message }) {
  print({
    partition,
    offset: Number(message.offset),
    timestamp: Number(message.timestamp),
    key: hex(message.key),
    value: hex(message.value),
    headers: Object.entries(message.headers ?? {}).flatMap(([key, values]) =>
      [values].flat().map((value) => ({ key, value: hex(value) })),
    ),
  });
}

/**
 * @param {Kafka} kafka
 * @param {string} topic
 * @param {string} groupId
 * @param {string[]} settings
 */
export async function group(kafka, topic, groupId, settings) {
  const consumer = kafka.consumer({ groupId, ...Object.fromEntries(settings.map(toOption)) });

  // kafkajs has no event for a revocation: each join replaces the whole assignment.
  /** @type {string[]} */
  let owned = [];
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    print({ revoked: owned });
    owned = (payload.memberAssignment[topic] ?? []).map((index) => `${topic}-${index}`);
    print({ assigned: owned });
  });
  consumer.on(consumer.events.CRASH, ({ payload }) => {
    if (!payload.restart) {
      process.exit(1);
    }
  });

  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachMessage: printRecord });
  await text(process.stdin);
  await consumer.disconnect();
  // After a failed reconnection kafkajs can lose track of a socket, which would keep Node running.
  process.exit(0);
}
