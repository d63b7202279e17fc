import { END, START, StateGraph } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";
import { createAgent, humanInTheLoopMiddleware, tool } from "langchain";
import { z } from "zod";
import { State } from "@/lib/state.js";

const provider = process.env.PROVIDER_URL as string;

const forecast = tool(
  async ({ city }, { signal }) => {
    const body = JSON.stringify({ city });
    return (await fetch(`${provider}/forecast`, { method: "POST", body, signal })).json();
  },
  { name: "forecast", description: "The weather.", schema: z.object({ city: z.string() }) },
);

const configuration = { baseURL: `${provider}/v1` };

const model = new ChatOpenAI({
  model: "gpt-4o-mini",
  apiKey: "none",
  configuration,
  maxRetries: 0,
});

export default createAgent({ model, tools: [forecast] });

const reviewedIn = (interruptMode: "batched" | "per_call") =>
  createAgent({
    model,
    tools: [forecast],
    middleware: [humanInTheLoopMiddleware({ interruptOn: { forecast: true }, interruptMode })],
  });

export const batched = reviewedIn("batched");
export const perCall = reviewedIn("per_call");

/** Calls the model in three steps, and swallows whatever a call throws. */
export const chatty = new StateGraph(State)
  .addNode("chat", async ({ log }) => {
    const reply = await model.invoke(`${log.length}`).catch(() => ({ text: "swallowed" }));
    return { log: [reply.text] };
  })
  .addEdge(START, "chat")
  .addConditionalEdges("chat", ({ log }) => (log.length < 3 ? "chat" : END))
  .compile();
