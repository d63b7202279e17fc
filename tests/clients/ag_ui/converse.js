// Asks a question that pauses, answers the interrupt, and says goodbye. Prints what each run gave.
import { randomUUID } from "node:crypto";
import { LangGraphAgent } from "@ag-ui/langgraph";

const [deploymentUrl, graphId, threadId, way] = process.argv.slice(2);
const emitInterruptOutcome = way === "entries";
const agent = new LangGraphAgent({ deploymentUrl, graphId, threadId, emitInterruptOutcome });

async function run(parameters) {
  const events = [];
  await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
  const failure = events.find((event) => event.type === "RUN_ERROR");
  if (failure) throw new Error(failure.message);
  return {
    questions: events.filter((event) => event.name === "on_interrupt").map((event) => event.value),
    text: events.map((event) => (event.type === "TEXT_MESSAGE_CONTENT" ? event.delta : "")).join(""),
    messages: structuredClone(agent.messages),
  };
}

function say(content) {
  agent.addMessage({ id: randomUUID(), role: "user", content });
  return run();
}

function answer(payload) {
  if (way === "command") return run({ forwardedProps: { command: { resume: payload } } });
  const [{ id: interruptId }] = agent.pendingInterrupts;
  return run({ resume: [{ interruptId, status: "resolved", payload }] });
}

console.log(JSON.stringify([await say("weather Private"), await answer("fog"), await say("bye")]));
