/** The graphs of `tests/conformance/core/app`, written as a TypeScript project would. */

import { setTimeout } from "node:timers/promises";
import type { CallbackManagerForLLMRun } from "@langchain/core/callbacks/manager";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, AIMessageChunk, type BaseMessage } from "@langchain/core/messages";
import { ChatGenerationChunk } from "@langchain/core/outputs";
import {
  type LangGraphRunnableConfig as Config,
  END,
  interrupt,
  MessagesAnnotation,
  ReducedValue,
  START,
  StateGraph,
  StateSchema,
} from "@langchain/langgraph";
import { z } from "zod";

/** Answers "echo: <last message>", a word per token, or `tokens` numbered tokens. */
class Parrot extends BaseChatModel {
  constructor(
    readonly tokens = 0,
    readonly delay = 0,
  ) {
    super({});
  }

  _llmType() {
    return "parrot";
  }

  pieces(messages: BaseMessage[]): string[] {
    if (this.tokens) return Array.from({ length: this.tokens }, (_, i) => `t${i} `);
    return `echo: ${messages.at(-1)?.text}`.match(/\S+\s*/g) ?? [];
  }

  async _generate(messages: BaseMessage[]) {
    const text = this.pieces(messages).join("");
    return { generations: [{ text, message: new AIMessage(text) }] };
  }

  async *_streamResponseChunks(
    messages: BaseMessage[],
    { signal }: this["ParsedCallOptions"],
    manager?: CallbackManagerForLLMRun,
  ) {
    for (const text of this.pieces(messages)) {
      if (this.delay) await setTimeout(this.delay * 1000, null, { signal });
      const chunk = new ChatGenerationChunk({ text, message: new AIMessageChunk(text) });
      yield chunk;
      await manager?.handleLLMNewToken(text, undefined, undefined, undefined, undefined, { chunk });
    }
  }
}

class ValueError extends Error {
  name = "ValueError";
}

const Steps = new StateSchema({
  label: z.string().optional(),
  delay: z.number().optional(),
  log: new ReducedValue(
    z.array(z.string()).default(() => []),
    { reducer: (old: string[], added: string[]) => old.concat(added) },
  ),
});
const Approval = new StateSchema({
  request: z.string().optional(),
  answer: z.any().optional(),
  outcome: z.string().optional(),
});
const Probe = new StateSchema({
  keys: z.array(z.string()).optional(),
  seen: z.record(z.string(), z.any()).optional(),
});
const Memory = new StateSchema({
  user: z.string(),
  remember: z.string().optional(),
  recalled: z.array(z.string()).optional(),
});

/** The tests expect a value to be printed as Python prints it. */
function str(value: unknown): string {
  if (typeof value === "string") return value;
  const words: Record<string, string> = { true: "True", false: "False", null: "None", '"': "'" };
  const json = JSON.stringify(value ?? null);
  return json.replace(/true|false|null|[":,]/g, (found) => words[found] ?? `${found} `);
}

function step(name: string) {
  return async (state: typeof Steps.State, { writer, signal }: Config) => {
    writer?.({ entered: name });
    if (state.delay) await setTimeout(state.delay * 1000, null, { signal });
    return { log: [`${state.label ?? "run"}:${name}`] };
  };
}

export const echo = new StateGraph(MessagesAnnotation)
  .addNode("reply", (state) => ({
    messages: [new AIMessage(`echo: ${state.messages.at(-1)?.text}`)],
  }))
  .addEdge(START, "reply")
  .compile();

export const chat = new StateGraph(MessagesAnnotation)
  .addNode("model", async (state, { configurable }) => {
    const model = new Parrot(configurable?.tokens, configurable?.token_delay);
    return { messages: [await model.invoke(state.messages)] };
  })
  .addEdge(START, "model")
  .compile();

/** Like a synchronous node in Python, it cannot be stopped: it ignores the signal. */
export const blocking = new StateGraph(Steps)
  .addNode("blocking", (state) => setTimeout((state.delay ?? 0) * 1000, { log: ["blocking"] }))
  .addEdge(START, "blocking")
  .compile();

export const probe = new StateGraph(Probe)
  .addNode("probe", ({ keys = [] }, { configurable }) => ({
    seen: Object.fromEntries(keys.map((key) => [key, configurable?.[key] ?? null])),
  }))
  .addEdge(START, "probe")
  .compile();

export const memory = new StateGraph(Memory)
  .addNode("memory", async ({ user, remember }, { store }) => {
    if (remember) await store?.put(["memories", user], remember, { text: remember });
    const items = (await store?.search(["memories", user])) ?? [];
    return { recalled: items.map((item) => item.key).sort() };
  })
  .addEdge(START, "memory")
  .compile();

export const steps = new StateGraph(Steps)
  .addSequence({ one: step("one"), two: step("two"), three: step("three") })
  .addEdge(START, "one")
  .compile();

export const approval = new StateGraph(Approval)
  .addNode("ask", (state) => ({ answer: interrupt({ approve: state.request ?? null }) }))
  .addNode("act", (state) => ({ outcome: `${str(state.request)} -> ${str(state.answer)}` }))
  .addEdge(START, "ask")
  .addEdge("ask", "act")
  .addEdge("act", END)
  .compile();

export const failing = new StateGraph(Steps)
  .addNode("one", step("one"))
  .addNode("fail", (state) => {
    throw new ValueError(`boom ${state.label ?? ""}`.trim());
  })
  .addEdge(START, "one")
  .addEdge("one", "fail")
  .compile();

export const nested = new StateGraph(Approval)
  .addNode("inner", approval)
  .addEdge(START, "inner")
  .addEdge("inner", END)
  .compile();
