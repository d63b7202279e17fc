/** The graph of `ledger.py`, in TypeScript. */

import { appendFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import {
  Annotation,
  type LangGraphRunnableConfig as Config,
  END,
  interrupt,
  START,
  StateGraph,
} from "@langchain/langgraph";

const Turn = Annotation.Root({
  turn: Annotation<string>,
  asks: Annotation<boolean>,
  log: Annotation<object[]>({ reducer: (old, added) => old.concat(added), default: () => [] }),
});
type State = typeof Turn.State;

function begin(node: string, { configurable, metadata }: Config) {
  const step = { run: configurable?.run_id, node, attempt: metadata?.run_attempt };
  appendFileSync(process.env.CHAOS_JOURNAL as string, `${JSON.stringify(step)}\n`);
  return step;
}

const work = (node: string) => async (state: State, config: Config) => {
  const [step, what] = [begin(node, config), `${state.turn} ${node}`];
  config.writer?.(what);
  await setTimeout(50);
  return { log: [{ what, ...step }] };
};

const question = (node: string) => async (state: State, config: Config) => {
  const step = begin(node, config);
  const answer = interrupt(node);
  await setTimeout(50);
  return { log: [{ what: `${state.turn} ${node} ${answer}`, ...step }] };
};

async function record(state: State, config: Config) {
  const step = begin("record", config);
  await setTimeout(20);
  return { log: [{ what: `${state.turn} record`, ...step }] };
}

const inner = new StateGraph(Turn)
  .addSequence({ confirm: question("confirm"), record })
  .addEdge(START, "confirm")
  .compile();

const confirm = async ({ turn }: State) => ({ log: (await inner.invoke({ turn })).log });

export const graph = new StateGraph(Turn)
  .addSequence({ one: work("one"), two: work("two") })
  .addSequence({ approve: question("approve"), confirm })
  .addNode("three", work("three"))
  .addEdge(START, "one")
  .addConditionalEdges("two", (state) => (state.asks ? "approve" : "three"))
  .addEdge("confirm", "three")
  .addEdge("three", END)
  .compile();
