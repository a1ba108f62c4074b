// Run ONNX models: one JSON request on each line of standard input, and one response for each.
import { createInterface } from "node:readline";
import { InferenceSession, Tensor, env } from "onnxruntime-web";

env.wasm.numThreads = 1;
const BATCH_SIZE = 4096;

// Doubles arrive in base64, since JSON has no NaN or infinity.
const decodeColumn = (column) =>
  Array.isArray(column) ? column : new Float64Array(Uint8Array.fromBase64(column).buffer);

async function runModel({ path, columns, rowCount }) {
  const loadStart = performance.now();
  const session = await InferenceSession.create(path);
  const inputs = session.inputNames.map((name) => [name, decodeColumn(columns[name])]);
  const outputs = session.outputNames.map(() => []);
  const runStart = performance.now();
  for (let offset = 0; offset === 0 || offset < rowCount; offset += BATCH_SIZE) {
    const feeds = inputs.map(([name, values]) => {
      const type = Array.isArray(values) ? "string" : "float64";
      return [name, new Tensor(type, values.slice(offset, offset + BATCH_SIZE))];
    });
    const results = await session.run(Object.fromEntries(feeds));
    session.outputNames.forEach((name, i) => outputs[i].push(Array.from(results[name].data)));
  }
  const seconds = [runStart - loadStart, performance.now() - runStart].map((ms) => ms / 1000);
  await session.release();
  return { outputs: outputs.map((batches) => batches.flat()), seconds };
}

for await (const line of createInterface({ input: process.stdin })) {
  const response = await runModel(JSON.parse(line)).catch((error) => ({ error: String(error) }));
  console.log(JSON.stringify(response));
}
