/**
 * Values as they cross the socket. See `agentserver/node/values.py` for the other side.
 *
 * What Python has a type for, such as a message, is an object with the key `TAG`. That key is
 * random, so no data can pass for one. What only JavaScript has, such as a `Map`, takes the form that
 * LangGraph.js gives it in a checkpoint, and is plain data to Python.
 */

import { inspect } from "node:util";
import type { Library } from "./library.mts";

// biome-ignore lint/suspicious/noExplicitAny: JSON, and objects of any version of the libraries.
export type Loose = any;

const TAG = process.argv[2];
const MESSAGE_FIELDS = [
  ...["content", "additional_kwargs", "response_metadata", "name", "id", "role"],
  ...["tool_calls", "invalid_tool_calls", "usage_metadata"],
  ...["tool_call_id", "artifact", "status", "metadata"],
];
const MESSAGE_CLASSES: Record<string, string> = {
  human: "HumanMessage",
  ai: "AIMessage",
  system: "SystemMessage",
  tool: "ToolMessage",
  function: "FunctionMessage",
  chat: "ChatMessage",
  remove: "RemoveMessage",
};
const MOST_REMEMBERED = 64 * 2 ** 20;

/** A piece of a model's reply. Anywhere else, a chunk is sent as a whole message. */
export class Token {
  constructor(readonly message: Loose) {}
}

/** An object that never changes and is sent many times, as a model call's metadata is. */
export class Constant {
  constructor(readonly value: object) {}
}

/** Encodes the frames of one call. A message is sent once, and after that only its number. */
export class Encoder {
  readonly #numbers = new Map<string | object, number>();
  readonly #parents: object[] = [];
  #count = 0;
  #room = MOST_REMEMBERED;

  line(frame: unknown[]): string {
    try {
      return this.#json(frame) as string;
    } catch (error) {
      this.#numbers.clear(); // The server will not get those of this frame.
      this.#parents.length = 0;
      throw error;
    }
  }

  #json(value: Loose): string | undefined {
    if (typeof value === "bigint") return JSON.stringify(foreign("BigInt", `${value}`));
    // Python would read such a number as an integer too long to store.
    if (typeof value === "number" && Math.abs(value) >= 2 ** 63 && Number.isFinite(value)) {
      return value.toExponential();
    }
    if (typeof value !== "object" || value === null) return JSON.stringify(value);
    if (this.#parents.includes(value)) return '"[Circular]"';
    this.#parents.push(value);
    const json = this.#object(value);
    this.#parents.pop();
    return json;
  }

  #object(value: Loose): string | undefined {
    if (Array.isArray(value)) {
      let json = "";
      for (const each of value) json += `${json && ","}${this.#json(each) ?? "null"}`;
      return `[${json}]`;
    }
    if (value instanceof Constant) return this.#once(value.value, () => this.#json(value.value));
    if (value instanceof Token) return this.#token(value.message);
    if (isMessage(value)) {
      const json = this.#message(value);
      return this.#once(json, () => json);
    }
    const special = Object.getPrototypeOf(value) === Object.prototype ? undefined : other(value);
    if (special !== undefined) return this.#json(special);
    if (typeof value.toJSON === "function") return this.#json(value.toJSON());
    return this.#fields(value, Object.keys(value));
  }

  #fields(value: Loose, keys: string[]): string {
    let json = "";
    for (const key of keys) {
      const field = this.#json(value[key]);
      if (field !== undefined) json += `${json && ","}${JSON.stringify(key)}:${field}`;
    }
    return `{${json}}`;
  }

  #message(message: Loose): string {
    const [type, fields] = [
      JSON.stringify(message._getType()),
      this.#fields(message, MESSAGE_FIELDS),
    ];
    return `{"${TAG}":"message","type":${type},"fields":${fields}}`;
  }

  /** Most chunks of a reply differ only in their content, so the rest is sent once. */
  #token(message: Loose): string {
    if (!Array.isArray(message.tool_call_chunks)) return this.#message(message);
    const { id, name, additional_kwargs, response_metadata, usage_metadata } = message;
    const { tool_calls, invalid_tool_calls, tool_call_chunks } = message;
    const rest = JSON.stringify({
      content: "",
      id,
      name,
      additional_kwargs,
      response_metadata,
      usage_metadata,
      tool_calls,
      invalid_tool_calls,
      tool_call_chunks,
    });
    const like = this.#once(
      rest,
      () => `{"${TAG}":"message","type":"AIMessageChunk","fields":${rest}}`,
    );
    return `{"${TAG}":"token","like":${like},"content":${this.#json(message.content) ?? '""'}}`;
  }

  #once(key: string | object, json: () => string | undefined): string | undefined {
    const known = this.#numbers.get(key);
    if (known) return `{"${TAG}":"again","number":${known}}`;
    const whole = json();
    this.#room -= whole?.length ?? 0;
    if (this.#room < 0) return whole;
    this.#numbers.set(key, ++this.#count);
    return `{"${TAG}":"first","number":${this.#count},"value":${whole}}`;
  }
}

export function isMessage(value: Loose): boolean {
  return typeof value?._getType === "function";
}

function other(value: Loose): unknown {
  if (value instanceof Uint8Array) {
    return { [TAG]: "bytes", base64: Buffer.from(value).toString("base64") };
  }
  if (value instanceof Set) return foreign("Set", [...value]);
  if (value instanceof Map) return foreign("Map", [...value]);
  if (value instanceof RegExp) return foreign("RegExp", value.source, value.flags);
  if (value instanceof Error) return foreign("Error", value.message);
  switch (value.lg_name) {
    case "Send": {
      const { node, args, timeout } = value;
      return {
        [TAG]: "send",
        node,
        args: timeout ? { lc: 2, type: "timed", args, timeout } : args,
      };
    }
    case "Command": {
      const { graph, update, resume, goto } = value;
      return { [TAG]: "command", graph, update, resume, goto };
    }
    case "DeltaSnapshot":
      return { [TAG]: "snapshot", value: value.value };
  }
}

function foreign(name: string, ...args: unknown[]): object {
  return { lc: 2, type: "constructor", id: [name], args };
}

/**
 * Turns parsed JSON into objects, in place.
 *
 * With `loading`, LangChain's other serializable objects are rebuilt too, once those promises end.
 */
export function decode(value: Loose, library?: Library, loading?: Promise<unknown>[]): Loose {
  if (typeof value !== "object" || value === null) return value;
  for (const key of Object.keys(value)) {
    const inner = value[key];
    if (typeof inner !== "object" || inner === null) continue;
    if (loading && library && inner.lc === 1 && inner.type === "constructor") {
      const loaded = library.serde.loadsTyped("json", JSON.stringify(inner));
      // What cannot be rebuilt stays as data, so that the thread can still be read.
      loading.push(loaded.then((made: unknown) => (value[key] = made)).catch(() => {}));
    } else {
      value[key] = decode(inner, library, loading);
    }
  }
  if (value[TAG]) return tagged(value, library as Library);
  return value.lc === 2 && value.type === "constructor" ? (rebuilt(value) ?? value) : value;
}

function tagged(value: Loose, library: Library): unknown {
  switch (value[TAG]) {
    case "bytes":
      return new Uint8Array(Buffer.from(value.base64, "base64"));
    case "message":
      return new library.messages[MESSAGE_CLASSES[value.type] ?? "AIMessage"](value.fields);
    case "send": {
      const timed = value.args?.lc === 2 && value.args.type === "timed" && value.args;
      const { Send } = library.langgraph;
      return timed ? new Send(value.node, timed.args, timed) : new Send(value.node, value.args);
    }
    case "command":
      if (!library.hasInterruptIds && ("resume" in value.fields || !library.langgraph.Command)) {
        throw library.tooOld("This command", "0.4");
      }
      return new library.langgraph.Command(value.fields);
    case "snapshot":
      return new library.checkpoint.DeltaSnapshot(value.value);
  }
}

function rebuilt({ id, args }: Loose): unknown {
  try {
    if (id[0] === "Set") return new Set(args[0]);
    if (id[0] === "Map") return new Map(args[0]);
    if (id[0] === "RegExp") return new RegExp(args[0], args[1]);
    if (id[0] === "Error") return new Error(args[0]);
    if (id[0] === "BigInt") return BigInt(args[0]);
  } catch {
    // It only looks like one of these.
  }
}

/** Anything that was thrown, as `agentserver/node/errors.py` reads it. */
export function describeError(error: Loose, depth = 0): object {
  if (typeof error?.message !== "string") return { name: "Error", message: shown(error) };
  const cause = error.cause ?? error.errors?.[0];
  // Few subclasses of `Error` set their `name`.
  const name = error.name === "Error" ? error.constructor.name : error.name;
  return {
    name: String(name || "Error"),
    message: error.message,
    stack: typeof error.stack === "string" ? error.stack : "",
    cause: cause && depth < 4 ? describeError(cause, depth + 1) : undefined,
  };
}

function shown(thrown: unknown): string {
  return typeof thrown === "string" ? thrown : inspect(thrown);
}
