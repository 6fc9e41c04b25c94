// kafkajs behind the contract in README.md. It only writes: it cannot read without a group.
import { text } from "node:stream/consumers";
import kafkajs from "kafkajs";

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

const [command, bootstrap, topic, codec] = process.argv.slice(2);
if (command !== "produce" || !(codec in CODECS)) {
  throw new Error(`kafkajs cannot ${command} with ${codec}`);
}
const lines = (await text(process.stdin)).trimEnd().split("\n");
const messages = lines.map((line) => toMessage(JSON.parse(line)));

const producer = new kafkajs.Kafka({ brokers: [bootstrap] }).producer();
await producer.connect();
await producer.send({ topic, messages, compression: CODECS[codec] });
await producer.disconnect();
