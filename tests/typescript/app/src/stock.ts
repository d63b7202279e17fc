/** Runs some graphs on LangGraph.js's own saver, for the server to import. */

import { PostgresSaver } from "@langchain/langgraph-checkpoint-postgres";
import { PostgresStore } from "@langchain/langgraph-checkpoint-postgres/store";
import { caller, delta, fanning, questions } from "./graphs.js";

const saver = PostgresSaver.fromConnString(process.argv[2]);
await saver.setup();

async function run(name: string, graph: typeof caller, ...inputs: object[]) {
  graph.checkpointer = saver;
  for (const input of inputs) {
    await graph.invoke(input, { configurable: { thread_id: `js ${name}` } });
  }
}

const said = (content: string) => ({ messages: [{ role: "user", content }] });

await run("caller", caller, { given: { city: "Oslo" } });
await run("questions", questions, { given: {} });
await run("fanning", fanning, { given: {} });
await run("delta", delta, said("one"), said("two"));
await saver.end();

const store = PostgresStore.fromConnString(process.argv[2]);
await store.put(["imported", "notes"], "tea", { likes: "mint" });
await store.stop();
