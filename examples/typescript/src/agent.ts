/** An agent that refunds an order once a human has approved. It needs no model key. */

import { AIMessage } from "@langchain/core/messages";
import { FakeListChatModel } from "@langchain/core/utils/testing";
import {
  Annotation,
  END,
  interrupt,
  type LangGraphRunnableConfig,
  MessagesAnnotation,
  START,
  StateGraph,
} from "@langchain/langgraph";

const State = Annotation.Root({ ...MessagesAnnotation.spec, order: Annotation<string | null> });

async function answer({ messages }: typeof State.State) {
  const order = messages.at(-1)?.text.match(/refund order (\d+)/i)?.[1] ?? null;
  const text = order ? `I will ask for approval of order ${order}.` : "Ask me to refund an order.";
  // Put a real model here, such as `new ChatOpenAI(...)`. Its tokens are streamed in the same way.
  const model = new FakeListChatModel({ responses: [text] });
  return { messages: [await model.invoke(messages)], order };
}

async function refund({ order }: typeof State.State, { store }: LangGraphRunnableConfig) {
  // The run ends here. The answer starts this node again, however much later that is.
  if (interrupt(`Refund order ${order}?`) !== "yes") {
    return { messages: [new AIMessage(`Order ${order} was not refunded.`)] };
  }
  await store?.put(["refunds"], `${order}`, { at: new Date().toISOString() });
  return { messages: [new AIMessage(`Order ${order} is refunded.`)] };
}

export const graph = new StateGraph(State)
  .addNode("answer", answer)
  .addNode("refund", refund)
  .addEdge(START, "answer")
  .addConditionalEdges("answer", ({ order }) => (order ? "refund" : END), ["refund", END])
  .addEdge("refund", END)
  .compile();
