/** The server's store, as LangGraph.js sees it. See `agentserver/node/store.py`. */

import type { BaseStore, Operation } from "@langchain/langgraph-checkpoint";
import { type Call, current, lasting } from "./channel.mts";
import type { Library } from "./library.mts";
import { isMessage, type Loose } from "./values.mts";

const classes = new WeakMap<Library, new (call: Call) => BaseStore>();

export function storeFor(call: Call, library: Library): BaseStore | undefined {
  if (!library.checkpoint.BaseStore) return undefined; // Early versions of 0.2 have no store.
  const kind = classes.get(library) ?? define(library.checkpoint.BaseStore);
  classes.set(library, kind);
  return new kind(call);
}

function define(Base: typeof BaseStore) {
  return class ServerStore extends Base {
    readonly #call: Call;

    constructor(call: Call) {
      super();
      this.#call = call;
    }

    async batch(operations: Operation[]): Promise<Loose> {
      // The project's code may keep the store, and use it after its run.
      const call = [this.#call, current.getStore()].find((each) => each && !each.isOver) ?? lasting;
      // An item is JSON, whatever objects it was made from.
      const results = await call.ask("store", JSON.stringify(operations, messagesAsData));
      return results.map((each: Loose) => (Array.isArray(each) ? each.map(dated) : dated(each)));
    }
  };
}

function messagesAsData(this: Loose, key: string, value: unknown): unknown {
  const original = this[key];
  if (!isMessage(original)) return value;
  return { ...original.toDict().data, type: original._getType() };
}

function dated(item: Loose): unknown {
  if (!item?.createdAt) return item;
  return { ...item, createdAt: new Date(item.createdAt), updatedAt: new Date(item.updatedAt) };
}
