// kafkajs behind the contract in README.md. It cannot read without a group.
import { text } from "node:stream/consumers";
import kafkajs from "kafkajs";
import { group } from "./group.js";

/**
 * @typedef {object} Input
 * @property {string | null} key
 * @property {string | null} value
 * @property {{ key: string, value: string }[]} headers kafkajs cannot write a null one.
 */

/** @type {Record<string, kafkajs.CompressionTypes | undefined>} */
const CODECS = {
  default: undefined,
  none: kafkajs.CompressionTypes.None,
  gzip: kafkajs.CompressionTypes.GZIP,
};

/** @param {string | null} hex */
function unhex(hex) {
  return hex === null ? null : Buffer.from(hex, "hex");
}

/**
 * @param {Input} input
 * @returns {kafkajs.Message}
 */
function toMessage(input) {
  /** @type {Record<string, Buffer[]>} */
  const headers = {};
  for (const { key, value } of input.headers) {
    (headers[key] ??= []).push(Buffer.from(value, "hex"));
  }
  return { key: unhex(input.key), value: unhex(input.value), headers };
}

/**
 * @param {kafkajs.Kafka} kafka
 * @param {string} topic
 * @param {string} codec
 */
async function produce(kafka, topic, codec) {
  const lines = (await text(process.stdin)).trimEnd().split("\n");
  const messages = lines.map((line) => toMessage(JSON.parse(line)));

  const producer = kafka.producer();
  await producer.connect();
  await producer.send({ topic, messages, compression: CODECS[codec] });
  await producer.disconnect();
}

const [command, bootstrap, topic, argument, ...settings] = process.argv.slice(2);
const kafka = new kafkajs.Kafka({
  brokers: [bootstrap],
  // The default logger writes to stdout, among the records.
  logCreator: () => (entry) => process.stderr.write(`${JSON.stringify(entry.log)}\n`),
});
if (command === "produce" && argument in CODECS) {
  await produce(kafka, topic, argument);
} else if (command === "group") {
  await group(kafka, topic, argument, settings);
} else {
  throw new Error(`kafkajs cannot ${command} with ${argument}`);
}
