/** The handlers of the project's `Auth`. See `agentserver/auth/node.py`. */

import type { Call } from "./channel.mts";
import { exported, type Reference, SetupError } from "./library.mts";
import type { Loose } from "./values.mts";
import { requestOf } from "./web.mts";

const found = new Map<string, Promise<Loose>>();

/** Gives the events that have a handler. */
export async function loadAuth(_: Call, { reference }: Loose): Promise<string[]> {
  return Object.keys((await handlersOf(reference)).callbacks ?? {});
}

export async function authenticate(call: Call, { reference, request }: Loose) {
  const { authenticate } = await handlersOf(reference);
  return answered(async () => ({ user: await authenticate(requestOf(call, request)) }));
}

/** The handler may edit `value`, so that is sent back. */
export async function authorize(_: Call, { reference, key, given }: Loose) {
  const { callbacks } = await handlersOf(reference);
  return answered(async () => ({
    verdict: whole(await callbacks[key](given)),
    value: given.value,
  }));
}

/** Sent as JSON, a filter would lose a key that is `undefined`, and so allow more. */
function whole(verdict: unknown): unknown {
  JSON.stringify(verdict ?? null, (key, value) => {
    if (["undefined", "function", "symbol"].includes(typeof value)) {
      throw new TypeError(`An auth handler gave a filter with no value for '${key}'`);
    }
    return value;
  });
  return verdict;
}

function handlersOf(reference: Reference): Promise<Loose> {
  const handlers = found.get(reference.file) ?? open(reference);
  found.set(reference.file, handlers);
  return handlers;
}

async function open(reference: Reference): Promise<Loose> {
  const handlers = (await exported(reference))["~handlerCache"];
  if (!handlers) throw new SetupError("expected an Auth from @langchain/langgraph-sdk/auth");
  if (!handlers.authenticate) throw new SetupError("it has no .authenticate() handler");
  return handlers;
}

/** The `HTTPException` of the SDK, or of Hono, is an answer. Any other error is a failure. */
async function answered(handle: () => Promise<object>): Promise<object> {
  try {
    return await handle();
  } catch (error) {
    const { status, message, headers, getResponse, constructor: kind } = (error ?? {}) as Loose;
    if (!(getResponse || isHttpException(kind)) || !(status >= 300 && status <= 599)) throw error;
    return { refusal: { status, message, headers: Object.fromEntries(new Headers(headers)) } };
  }
}

/** By name, since the project may hold several copies of the class. */
function isHttpException(kind: Loose): boolean {
  return !!kind && (kind.name === "HTTPException" || isHttpException(Object.getPrototypeOf(kind)));
}
