// Makes one run with the official client for each line of JSON that it reads, and writes what came of it.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { HttpAgent } = createRequire(process.argv[2])("@ag-ui/client");

for await (const line of createInterface({ input: process.stdin })) {
  const { config, pending, parameters, abortAt } = JSON.parse(line);
  const seen = { events: [], warnings: [], failure: null, beforeLastSnapshot: null, stateBeforeLastSnapshot: null };
  console.warn = (...words) => seen.warnings.push(words.join(" "));
  console.error = () => {};
  const agent = new HttpAgent(config);
  agent.pendingInterrupts = pending;
  try {
    await agent.runAgent(parameters, {
      onEvent({ event, messages, state }) {
        seen.events.push(event);
        if (event.type === "MESSAGES_SNAPSHOT") seen.beforeLastSnapshot = structuredClone(messages);
        if (event.type === "STATE_SNAPSHOT") seen.stateBeforeLastSnapshot = structuredClone(state);
        if (event.type === abortAt) agent.abortRun();
      },
    });
  } catch (error) {
    seen.failure = error.message;
  }
  const { messages, state, pendingInterrupts } = agent;
  process.stdout.write(JSON.stringify({ ...seen, messages, state, pending: pendingInterrupts }) + "\n");
}
