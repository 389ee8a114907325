// Classify texts in Node with an exported ONNX file. Run it beside the installed packages:
//
//   npm install onnxruntime-web protobufjs
//   node classify.mjs model.onnx "a warm and funny film" "dull from start to end"
import { readFile } from "node:fs/promises";
import * as ort from "onnxruntime-web";
import protobuf from "protobufjs";

// onnxruntime's JavaScript API does not give a model's metadata, which is field 14 of the file.
function readMetadata(file) {
  const schema = 'syntax = "proto3"; message Model { map<string, string> metadata = 14; }';
  const model = protobuf.parse(schema).root.lookupType("Model").decode(file);
  const entries = Object.entries(model.metadata);
  return Object.fromEntries(entries.map(([key, value]) => [key, JSON.parse(value)]));
}

// Return the texts in UTF-8 as a tensor [texts, bytes], padded with zeros.
function toTensor(texts) {
  const rows = texts.map((text) => new TextEncoder().encode(text));
  const width = Math.max(0, ...rows.map((row) => row.length));
  const bytes = new Uint8Array(rows.length * width);
  rows.forEach((row, i) => bytes.set(row, i * width));
  return new ort.Tensor("uint8", bytes, [rows.length, width]);
}

// Return what `kimcnn predict --json` prints for a text with these scores.
function decide(scores, { classes, thresholds, positive, abstain_threshold = 0 }) {
  const ranking = [...classes.keys()].sort((a, b) => scores[b] - scores[a]);
  let top = ranking[0];
  if (positive) {
    const own = classes.indexOf(positive.label);
    top = scores[own] >= positive.threshold ? own : ranking.find((i) => i !== own);
  }
  const score = scores[top];
  const label = score >= abstain_threshold ? classes[top] : null;
  if (!thresholds) return { label, score };
  const selected = ranking.filter((i) => scores[i] >= thresholds[i]);
  return { label, score, labels: selected.map((i) => classes[i]) };
}

const [path, ...texts] = process.argv.slice(2);
const file = await readFile(path);
const metadata = readMetadata(file);
const numClasses = metadata.classes.length;
const session = await ort.InferenceSession.create(file);
const { probabilities } = await session.run({ utf8: toTensor(texts) });

texts.forEach((text, i) => {
  const scores = probabilities.data.subarray(i * numClasses, (i + 1) * numClasses);
  console.log(JSON.stringify({ text, ...decide(scores, metadata) }));
});
