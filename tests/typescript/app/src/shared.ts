/** A graph whose runs all use one client, which queues their requests. */

import { START, StateGraph } from "@langchain/langgraph";
import { Client } from "@langchain/langgraph-sdk";
import { State } from "@/lib/state.js";

const client = new Client({ callerOptions: { maxConcurrency: 1 } });

export const graph = new StateGraph(State)
  .addNode("create", async () => {
    const made = await Promise.all([1, 2, 3].map(() => client.threads.create()));
    return { log: made.map((thread) => thread.metadata?.owner) };
  })
  .addEdge(START, "create")
  .compile();
