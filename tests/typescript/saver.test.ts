/**
 * LangGraph.js's validation of checkpointers, on the saver that graphs get.
 *
 * Vitest has no socket to a server, so `test_saver.py` answers the saver's asks over HTTP.
 */

import * as messages from "@langchain/core/messages";
import * as langgraph from "@langchain/langgraph";
import * as checkpoint from "@langchain/langgraph-checkpoint";
import { deltaChannelHistoryTests, validate } from "@langchain/langgraph-checkpoint-validation";

process.argv[2] = process.env.SAVER_TAG;
const { saverFor } = await import("../../agentserver/node/src/saver.mts");
const { Encoder } = await import("../../agentserver/node/src/values.mts");

const library = { langgraph, checkpoint, messages, serde: new checkpoint.MemorySaver().serde };

async function ask(service: string, ...args: unknown[]) {
  const body = new Encoder().line([service, args]);
  return (await fetch(process.env.SAVER_URL, { method: "POST", body })).json();
}

const initializer = {
  checkpointerName: "agentserver",
  createCheckpointer: () => saverFor({ ask }, library),
  destroyCheckpointer: () => ask("empty"),
};

validate(initializer);
deltaChannelHistoryTests(initializer);
