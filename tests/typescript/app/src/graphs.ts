import { AIMessage } from "@langchain/core/messages";
import { PromptTemplate } from "@langchain/core/prompts";
import {
  Annotation,
  type LangGraphRunnableConfig as Config,
  entrypoint,
  interrupt,
  MessagesDeltaValue,
  Send,
  START,
  StateGraph,
  StateSchema,
  task,
} from "@langchain/langgraph";
import { Client } from "@langchain/langgraph-sdk";
import { typedUi, uiMessageReducer } from "@langchain/langgraph-sdk/react-ui/server";
import { z } from "zod";
import { State } from "@/lib/state.js";

export async function factory({ configurable }: Config) {
  const name: string = configurable?.node ?? "plain";
  return new StateGraph(State, z.object({ node: z.string().optional() }))
    .addNode(name, (_, { context, configurable }) => ({
      log: [{ name, context, user: configurable?.langgraph_auth_user }],
    }))
    .addEdge(START, name)
    .compile();
}

/** Two nodes ask at once, one of them twice, and a third waits for both. */
export const questions = new StateGraph(State)
  .addNode("left", () => ({ log: [["left", interrupt("left?")]] }))
  .addNode("right", () => ({ log: [["right", interrupt("right?"), interrupt("sure?")]] }))
  .addNode("both", () => ({ log: ["both"] }))
  .addEdge(START, "left")
  .addEdge(START, "right")
  .addEdge(["left", "right"], "both")
  .compile();

const inner = new StateGraph(State)
  .addNode("ask", ({ given }) => {
    const answer = interrupt("number?");
    if (answer === "bad") throw new RangeError("not a number");
    return { log: [answer, given] };
  })
  .addEdge(START, "ask")
  .compile();

export const caller = new StateGraph(State)
  .addNode("call", async ({ given }) => ({ log: (await inner.invoke({ given })).log }))
  .addEdge(START, "call")
  .compile();

/** What the first node makes, the second gets back from the database. */
export const values = new StateGraph(Annotation.Root({ made: Annotation, seen: Annotation }))
  .addNode("make", () => ({
    made: [
      new Map([[1, new Set(["a"])]]),
      new Uint8Array([0, 255]),
      /a+/g,
      10n ** 30n,
      1e20,
      "line\u2028break",
      PromptTemplate.fromTemplate("prompt"),
      new AIMessage({ content: "", tool_calls: [{ name: "f", args: {}, id: "1", extra: 7 }] }),
    ],
  }))
  .addNode("look", ({ made: [map, bytes, pattern, big, large, text, prompt, message] }) => ({
    seen: [
      map.get(1).has("a"),
      bytes instanceof Uint8Array && [...bytes],
      pattern.flags,
      `${big + 1n}`,
      large === 1e20,
      text,
      prompt instanceof PromptTemplate && prompt.template,
      message instanceof AIMessage && message.tool_calls[0].extra,
    ],
  }))
  .addEdge(START, "make")
  .addEdge("make", "look")
  .compile({ interruptBefore: ["look"] });

export const memory = new StateGraph(State)
  .addNode("recall", async ({ given: { user } }, { store }) => {
    await store.put([user, "facts"], "pet", { text: "has a cat" });
    await store.put([user, "facts"], "job", { text: "bakes bread" });
    const [best] = await store.search([user], { query: "kitten", limit: 1 });
    const filtered = await store.search([user], { filter: { text: "bakes bread" } });
    await store.delete([user, "facts"], "job");
    const refusal = await store.search([user], { limit: -1 }).catch((error) => error.message);
    const gone = await store.get([user, "facts"], "job");
    const isDated = best.createdAt instanceof Date;
    return { log: [best.key, best.score, isDated, filtered[0].key, gone, refusal] };
  })
  .addEdge(START, "recall")
  .compile();

export const delegate = new StateGraph(State)
  .addNode("delegate", async ({ given }) => {
    const result = await new Client().runs.wait(null, "python_echo", {
      input: { messages: [{ role: "user", content: given.text }] },
    });
    return { log: [result.messages[1].content] };
  })
  .addEdge(START, "delegate")
  .compile();

export const card = new StateGraph(
  Annotation.Root({
    ui: Annotation({ reducer: uiMessageReducer, default: () => [] }),
    city: Annotation,
  }),
)
  .addNode("show", ({ city }, config) => {
    typedUi(config).push({ name: "weather", props: { city } });
    return {};
  })
  .addEdge(START, "show")
  .compile();

const double = task("double", (number: number) => number * 2);

export const functional = entrypoint("functional", async ({ number }) => ({
  doubled: await double(number),
  answer: interrupt("keep?"),
}));

export const delta = new StateGraph(new StateSchema({ messages: MessagesDeltaValue }))
  .addNode("count", ({ messages }) => ({ messages: [new AIMessage(`${messages.length}`)] }))
  .addEdge(START, "count")
  .compile();

export const fanning = new StateGraph(State)
  .addNode("handle", ({ given: { word } }) => ({ log: [word === "ask" ? interrupt(word) : word] }))
  .addConditionalEdges(START, () =>
    ["one", "ask"].map((word) => new Send("handle", { given: { word } })),
  )
  .compile();
