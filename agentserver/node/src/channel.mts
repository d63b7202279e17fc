/**
 * The socket to the server, which is this process's only link to it.
 *
 * The server makes a *call*. While it lasts, this side may stream *parts*, *tell* the server
 * something, and *ask* it for something. Each frame is one line. See `agentserver/node/calls.py`.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import { Socket } from "node:net";
import type { Library } from "./library.mts";
import { decode, describeError, Encoder, type Loose } from "./values.mts";

export type Method = (call: Call, params: Loose) => Promise<unknown>;

const MOST_BUFFERED = 16_000;

const socket = new Socket({ fd: 3 });
const calls = new Map<number, Call>();
let buffered = "";

/** The call on whose behalf the running code works. It may be over by now. */
export const current = new AsyncLocalStorage<Call>();

export class Call {
  /** The project's packages, whose classes the server's values become. */
  library?: Library;
  onDrain?: () => void;
  isOver = false;
  readonly #encoder = new Encoder();
  readonly #abort = new AbortController();
  readonly #asked = new Map<number, [(value: Loose) => void, (error: Error) => void]>();
  #askCount = 0;
  #ended = () => {};
  readonly over = new Promise<void>((resolve) => {
    this.#ended = resolve;
  });

  /** `about` is what the server needs to be told again with a log line or a request. */
  constructor(
    readonly id: number,
    readonly about: Loose = {},
  ) {}

  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  decode(value: unknown): Loose {
    return decode(value, this.library);
  }

  part(value: unknown): void {
    this.#send("part", value);
  }

  /** It is sent at once, so that the server knows of it even if this process dies next. */
  tell(method: string, ...args: unknown[]): void {
    this.#send("tell", method, args);
    flush();
  }

  ask(method: string, ...args: unknown[]): Promise<Loose> {
    if (this.isOver) return Promise.reject(new Error("The run or request is over."));
    return new Promise((resolve, reject) => {
      this.#send("ask", ++this.#askCount, method, args);
      this.#asked.set(this.#askCount, [resolve, reject]);
    });
  }

  take(kind: string, number: number, value: Loose): void {
    if (kind === "abort") this.#abort.abort();
    if (kind === "abandon") this.#end();
    if (kind === "drain") this.onDrain?.();
    const [resolve, reject] = this.#asked.get(number) ?? [];
    this.#asked.delete(number);
    if (kind === "answer") resolve?.(value);
    if (kind === "refusal") reject?.(Object.assign(new Error(value.message), value));
  }

  async serve(method: Method, params: unknown): Promise<void> {
    calls.set(this.id, this);
    try {
      this.#send("done", await method(this, params));
    } catch (error) {
      this.#send("failed", describeError(error));
    }
    this.#end();
  }

  #end(): void {
    this.isOver = true;
    calls.delete(this.id);
    for (const [, reject] of this.#asked.values()) reject(new Error("The run or request is over."));
    this.#ended();
  }

  #send(...frame: unknown[]): void {
    if (this.isOver) return;
    const line = `${this.id} ${this.#encoder.line(frame)}\n`;
    if (!buffered) process.nextTick(flush);
    buffered += line;
    if (buffered.length > MOST_BUFFERED) flush();
  }
}

/** For what belongs to no call. It lasts as long as the process. */
export const lasting = new Call(0);
calls.set(0, lasting);

export function listen(methods: Record<string, Method>, onClose: () => void): void {
  // Not `readline`, which also ends a line at U+2028, and JSON leaves that as it is.
  let rest = "";
  socket.setEncoding("utf8").on("close", onClose).on("error", onClose);
  socket.on("data", (text: string) => {
    const lines = text.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines) {
      const [kind, id, first, second, about] = JSON.parse(line);
      if (kind === "call") {
        const call = new Call(id, about);
        current.run(call, () => call.serve(methods[first], second));
      } else {
        calls.get(id)?.take(kind, first, second);
      }
    }
  });
}

function flush(): void {
  if (buffered) socket.write(buffered);
  buffered = "";
}
