/** Running a graph, and streaming from it in the shapes that Python's LangGraph has. */

import type { Call } from "./channel.mts";
import { bound, pointerTo } from "./graphs.mts";
import type { Library } from "./library.mts";
import { ProtocolEvents } from "./protocol.mts";
import { stepReporter } from "./steps.mts";
import { Constant, type Loose, Token } from "./values.mts";

export type Part = [namespace: string[], mode: string, payload: Loose];

const INTERRUPT = "__interrupt__";

export async function stream(call: Call, params: Loose): Promise<void> {
  let { isDraining } = params;
  call.onDrain = () => {
    isDraining = true;
  };
  const graph = await bound(call, params.place);
  const library = call.library as Library;
  // Older versions begin a step before the last one is stored, whatever the durability.
  const beforeNode =
    params.options.durability === "sync" ? () => graph.checkpointer.idle() : undefined;
  const options = {
    ...call.decode(params.config),
    ...params.options,
    outputKeys: graph.outputChannels,
    signal: call.signal,
    callbacks: params.reportsSteps ? [stepReporter(call, library, beforeNode)] : undefined,
  };
  for (const mode of library.langgraph.Command ? [] : ["messages", "custom"]) {
    if (options.streamMode.includes(mode)) throw library.tooOld(`The stream mode "${mode}"`, "0.3");
  }
  if (library.langgraph.RunControl) {
    options.control = new library.langgraph.RunControl();
    call.onDrain = () => options.control.requestDrain();
    if (isDraining) call.onDrain();
  }
  const input = call.decode(params.input);
  if (params.watchesAnswers) input.resume = watched(call, input.resume);
  const shapes = new Shapes(options.durability !== "exit");
  try {
    if (params.format === "protocol") {
      await new ProtocolEvents(call, library, shapes).stream(graph, input, options);
    } else if (params.format === "callbacks") {
      await callbackEvents(call, shapes, graph.streamEvents(input, { ...options, version: "v2" }));
    } else {
      for await (const chunk of await graph.stream(input, options)) {
        const part = shapes.of(chunk);
        if (part) call.part(part);
      }
    }
  } catch (error) {
    await graph.checkpointer.idle(); // After an abort, the stream ends before the last writes.
    throw error;
  }
}

/** Tells the server of each answer whose question the graph finds. */
function watched(call: Call, answers: object): object {
  return new Proxy(answers, {
    has(_, id) {
      if (id in answers) call.tell("took_answer", id);
      return id in answers;
    },
  });
}

async function callbackEvents(call: Call, shapes: Shapes, events: AsyncIterable<Loose>) {
  let root: string | undefined;
  for await (const event of events) {
    root ??= event.run_id;
    const isPart = event.run_id === root && event.event === "on_chain_stream";
    if (isPart) {
      const chunk = shapes.of(event.data.chunk);
      if (chunk) call.part({ ...event, data: { chunk }, isPart });
    } else if (event.run_id === root && event.event === "on_chain_end") {
      call.part({ ...event, data: {} }); // Its output is all the parts again, joined.
    } else if (event.event === "on_chat_model_stream") {
      call.part({ ...event, data: { chunk: new Token(event.data.chunk) } });
    } else {
      call.part(event);
    }
  }
}

/** Brings the parts of one run into one shape, whichever version of LangGraph.js made them. */
export class Shapes {
  readonly #values = new Map<string, Loose>();

  /** With durability "exit", LangGraph.js gives each step the id of an earlier checkpoint. */
  constructor(readonly namesCheckpoints: boolean) {}

  of(chunk: Loose[]): Part | undefined {
    const [path, mode, payload] = typeof chunk[0] === "string" ? [[], ...chunk] : chunk;
    const namespace: string[] = path.filter(Boolean);
    switch (mode) {
      case "messages": {
        const [message, metadata] = payload;
        // Some versions end the namespace with the task, and not with its graph.
        if (namespace.join("|") === metadata.langgraph_checkpoint_ns) namespace.pop();
        const sent = message.event
          ? [message, metadata]
          : [new Token(message), new Constant(metadata)];
        return [namespace, mode, sent];
      }
      case "values":
        return this.#withValues(namespace, payload);
      case "checkpoints":
        if (!payload.config || !this.namesCheckpoints) return undefined;
        return [namespace, mode, checkpoint(payload)];
      case "debug":
        if (payload.type !== "checkpoint") break;
        if (!this.namesCheckpoints) return undefined;
        return [namespace, mode, { ...payload, payload: checkpoint(payload.payload) }];
    }
    return [namespace, mode, payload];
  }

  /** LangGraph.js streams interrupts in place of the values, and Python's along with them. */
  #withValues(namespace: string[], payload: Loose): Part | undefined {
    const key = namespace.join("|");
    if (!payload?.[INTERRUPT]) {
      this.#values.set(key, payload);
      return [namespace, "values", payload];
    }
    if (!payload[INTERRUPT].length) return undefined;
    const last = this.#values.get(key);
    const isRecord = typeof last === "object" && !Array.isArray(last);
    return [namespace, "values", { ...(isRecord ? last : {}), ...payload }];
  }
}

function checkpoint({ config, parentConfig, ...rest }: Loose): object {
  return { ...rest, config: pointerTo(config), parent_config: pointerTo(parentConfig) };
}
