/** A run's events for the event protocol, as parts that `agentserver/graphs/node/shapes.py` wraps. */

import type { Call } from "./channel.mts";
import { type Library, SetupError } from "./library.mts";
import type { Part, Shapes } from "./runs.mts";
import type { Loose } from "./values.mts";

const MODES = ["values", "updates", "messages", "tools", "custom", "tasks", "checkpoints"];

export class ProtocolEvents {
  /** The task that each running subgraph belongs to, by the subgraph's namespace. */
  readonly #open = new Map<string, string>();
  readonly #causes = new Map<string, object>();

  constructor(
    readonly call: Call,
    readonly library: Library,
    readonly shapes: Shapes,
  ) {}

  async stream(graph: Loose, input: unknown, options: object): Promise<void> {
    const { langgraph, version } = this.library;
    if (!langgraph.createGraphRunStream) {
      throw new SetupError(
        "The event protocol needs a newer @langchain/langgraph, one with v3 events. " +
          `This project has ${version}.`,
      );
    }
    const given = { ...options, version: "v3", streamMode: MODES, subgraphs: true };
    const chunks = this.#taken(await graph.stream(input, given));
    // The graph's own transformers see the same chunks, and add their channels.
    for await (const { method, params } of langgraph.createGraphRunStream(
      chunks,
      graph.streamTransformers,
    )) {
      if (method.startsWith("custom:")) this.call.part([params.namespace, method, params.data]);
    }
  }

  async *#taken(chunks: AsyncIterable<Loose>): AsyncGenerator<Loose> {
    for await (const chunk of chunks) {
      const part = this.shapes.of(chunk);
      if (part) this.#take(part);
      yield chunk;
    }
  }

  #take([namespace, mode, payload]: Part): void {
    if (mode === "tools") namespace.pop(); // It ends with the task, and not with its graph.
    if (namespace.length && !this.#open.has(namespace.join("|"))) this.#start(namespace);
    if (mode === "messages") {
      const [event, { langgraph_node, run_id }] = payload;
      const data = event.event === "message-start" ? { role: "ai", ...event } : event;
      this.call.part([namespace, mode, [data, { langgraph_node, run_id }]]);
    } else if (mode === "tools") {
      const converted = this.library.langgraph.convertToProtocolEvent({
        namespace,
        mode,
        payload,
        seq: 0,
      });
      for (const each of [converted].flat()) this.call.part([namespace, mode, each.params.data]);
    } else if (mode === "checkpoints") {
      this.call.part([namespace, mode, { ...payload, values: undefined, tasks: [] }]);
    } else {
      if (mode === "tasks") this.#takeTask(payload);
      this.call.part([namespace, mode, payload]);
    }
  }

  #start(namespace: string[]): void {
    const [graph_name, task] = (namespace.findLast((part) => part.includes(":")) ?? "").split(":");
    this.#open.set(namespace.join("|"), task);
    const started = { event: "started", namespace, graph_name, cause: this.#causes.get(task) };
    this.call.part([[], "lifecycle", started]);
  }

  #takeTask(task: Loose): void {
    if (!("result" in task)) {
      const tool_call_id = (task.input?.lg_tool_call ?? task.input?.tool_call)?.id;
      if (tool_call_id) this.#causes.set(task.id, { type: "toolCall", tool_call_id });
      return;
    }
    const event = task.error ? "failed" : task.interrupts.length ? "interrupted" : "completed";
    for (const [key, owner] of this.#open) {
      if (owner !== task.id) continue;
      this.#open.delete(key);
      const ended = { event, namespace: key.split("|"), error: task.error?.message };
      this.call.part([[], "lifecycle", ended]);
    }
  }
}
