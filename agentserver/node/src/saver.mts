/** The server's checkpointer, as LangGraph.js sees it. See `agentserver/graphs/node/saver.py`. */

import { randomBytes } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import type { RunnableConfig } from "@langchain/core/runnables";
import type {
  BaseCheckpointSaver,
  ChannelVersions,
  Checkpoint,
  CheckpointListOptions,
  CheckpointMetadata,
  CheckpointTuple,
  PendingWrite,
} from "@langchain/langgraph-checkpoint";
import type { Call } from "./channel.mts";
import type { Library } from "./library.mts";
import { decode, type Loose } from "./values.mts";

const TASKS = "__pregel_tasks";

export type Saver = BaseCheckpointSaver<string> & {
  /** The checkpoints that it has read, by id. */
  read: Map<string, CheckpointTuple>;
  /** Resolves once the graph has stopped writing. */
  idle(): Promise<void>;
};

const classes = new WeakMap<Library, new (call: Call, pairsTasks: boolean) => Saver>();

/** `pairsTasks` is for versions that keep a step's sends as the second of two lists. */
export function saverFor(call: Call, library: Library, pairsTasks = false): Saver {
  const kind = classes.get(library) ?? define(library);
  classes.set(library, kind);
  return new kind(call, pairsTasks);
}

function define(library: Library) {
  const Base: typeof BaseCheckpointSaver<string> = library.checkpoint.BaseCheckpointSaver;

  return class ServerSaver extends Base {
    readonly #call: Call;
    readonly #pairsTasks: boolean;
    readonly #read = new Map<string, CheckpointTuple>();
    readonly #pending = new Set<Promise<unknown>>();
    // It tells forks apart. All the versions of one step must be equal, so it is drawn only once.
    readonly #suffix = randomBytes(4).toString("hex");

    constructor(call: Call, pairsTasks: boolean) {
      super(library.serde);
      this.#call = call;
      this.#pairsTasks = pairsTasks;
      this.getNextVersion = this.getNextVersion.bind(this); // Some versions call it unbound.
    }

    get read() {
      return this.#read;
    }

    getNextVersion(current?: string | number): string {
      const [count] = String(current ?? 0).split(".");
      return `${String(Number(count) + 1).padStart(Math.max(10, count.length), "0")}.${this.#suffix}`;
    }

    async getTuple(config: RunnableConfig): Promise<CheckpointTuple | undefined> {
      if (config.configurable?.thread_id === undefined) return undefined;
      const found = await this.#ask("get", addressOf(config));
      return found ? this.#tuple(found) : undefined;
    }

    async *list(config: RunnableConfig, options: CheckpointListOptions = {}) {
      const { limit, filter, before } = options;
      const query = { limit, filter, before: before?.configurable?.checkpoint_id };
      for (const found of await this.#ask("list", addressOf(config), query)) {
        yield await this.#tuple(found);
      }
    }

    async put(
      config: RunnableConfig,
      checkpoint: Checkpoint,
      metadata: CheckpointMetadata,
      versions: ChannelVersions,
    ): Promise<RunnableConfig> {
      const { thread_id, checkpoint_ns, checkpoint_id } = required(config, "thread_id");
      const values: Loose = { ...checkpoint.channel_values };
      if (this.#pairsTasks && values[TASKS]) values[TASKS] = values[TASKS][1];
      // A value that is not new comes from the parent, or from the checkpoint that a fork copies.
      for (const name of checkpoint_id ? [] : Object.keys(values)) {
        if (!(name in versions || metadata.source === "fork")) delete values[name];
      }
      const stored = { ...checkpoint, channel_values: values, pending_sends: undefined };
      await this.#ask(
        "put",
        { thread_id, checkpoint_ns, checkpoint_id },
        stored,
        metadata,
        versions,
      );
      return { configurable: { thread_id, checkpoint_ns, checkpoint_id: checkpoint.id } };
    }

    async putWrites(config: RunnableConfig, writes: PendingWrite[], taskId: string, path = "") {
      const address = required(config, "thread_id", "checkpoint_id");
      await this.#ask("put_writes", address, writes, taskId, path);
    }

    async deleteThread(threadId: string): Promise<void> {
      await this.#ask("delete_thread", threadId);
    }

    async getDeltaChannelHistory(wanted: { config: RunnableConfig; channels: string[] }) {
      const found = await this.#ask("delta_history", addressOf(wanted.config), wanted.channels);
      return found ? revived(found) : super.getDeltaChannelHistory(wanted);
    }

    async idle(): Promise<void> {
      do {
        await Promise.allSettled(this.#pending);
        await setImmediate();
      } while (this.#pending.size);
    }

    async #ask(method: string, ...args: unknown[]): Promise<Loose> {
      const answer = this.#call.ask(method, ...args);
      this.#pending.add(answer);
      try {
        return await answer;
      } finally {
        this.#pending.delete(answer);
      }
    }

    async #tuple(found: Loose): Promise<CheckpointTuple> {
      const tuple = await revived(found);
      const values = tuple.checkpoint.channel_values;
      if (tuple.checkpoint.v < 4) await this.#addSends(tuple);
      if (this.#pairsTasks && values[TASKS]) values[TASKS] = [[], values[TASKS]];
      this.#read.set(tuple.checkpoint.id, tuple);
      return tuple;
    }

    /** Before version 0.4, a checkpoint left its sends in its parent's writes. */
    async #addSends({ checkpoint, parentConfig }: Loose): Promise<void> {
      const parent =
        parentConfig && (await revived(await this.#ask("get", addressOf(parentConfig))));
      const writes: Loose[] = parent?.pendingWrites ?? [];
      const sends = writes.filter(([, channel]) => channel === TASKS).map(([, , send]) => send);
      const isCurrent = library.checkpoint.emptyCheckpoint().v >= 4;
      if (!isCurrent) checkpoint.pending_sends = sends;
      if (!isCurrent || !sends.length) return;
      const versions = Object.values(checkpoint.channel_versions);
      checkpoint.channel_values[TASKS] = sends;
      checkpoint.channel_versions[TASKS] = versions.length
        ? library.checkpoint.maxChannelVersion(...versions)
        : this.getNextVersion();
    }
  };

  async function revived(found: unknown): Promise<Loose> {
    const loading: Promise<unknown>[] = [];
    const value = decode(found, library, loading);
    await Promise.all(loading);
    return value;
  }
}

export function addressOf(config: RunnableConfig): Loose {
  const { thread_id, checkpoint_ns, checkpoint_id } = config.configurable ?? {};
  return { thread_id, checkpoint_ns, checkpoint_id: checkpoint_id || undefined };
}

function required(config: RunnableConfig, ...keys: string[]): Loose {
  const address = { ...addressOf(config), checkpoint_ns: config.configurable?.checkpoint_ns ?? "" };
  for (const key of keys) {
    if (address[key] === undefined) throw new Error(`The config's \`configurable\` lacks ${key}.`);
  }
  return address;
}
