/** The project's Hono app. See `agentserver/serving/hono.py`. */

import type { Call } from "./channel.mts";
import { exported, type Reference, SetupError } from "./library.mts";
import type { Loose } from "./values.mts";
import { pulled, requestOf, responseOf } from "./web.mts";

interface Apps {
  own: Loose;
  /** Only the middleware, around the server's built-in routes. */
  around: Loose;
}

interface Exchange {
  call: Call;
  request: Request;
  builtInBody?: ReadableStream;
}

const exchanges = new WeakMap<object, Exchange>();
let apps: Promise<Apps> | undefined;

export async function loadApp(_: Call, { reference }: Loose) {
  const { own } = await appsOf(reference);
  return own.routes.map(({ path, handler }: Loose) => ({
    path,
    name: innermost(handler).name,
    isMiddleware: isMiddleware(handler),
  }));
}

/** Answers a request. It gives true if the built-in route's body is to follow as it is. */
export async function serve(call: Call, params: Loose): Promise<boolean> {
  const { own, around } = await appsOf(params.reference);
  const exchange: Exchange = { call, request: requestOf(call, params.request) };
  const env = {};
  exchanges.set(env, exchange);
  const { status, headers, body } = await (params.isBuiltIn ? around : own).fetch(
    exchange.request,
    env,
  );
  const isUntouched = body === exchange.builtInBody && !body.locked;
  await call.ask("respond", status, [...headers], isUntouched);
  if (isUntouched || !body) return isUntouched;
  const reader = body.getReader();
  const cancel = () => reader.cancel().catch(() => {});
  if (call.signal.aborted) cancel();
  call.signal.addEventListener("abort", cancel);
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    await call.ask("write", Buffer.from(read.value));
  }
  return false;
}

function appsOf(reference: Reference): Promise<Apps> {
  apps ??= open(reference);
  return apps;
}

async function open(reference: Reference): Promise<Apps> {
  const own = await exported(reference);
  if (!Array.isArray(own?.routes) || !own.fetch) throw new SetupError("expected a Hono app");
  const around = new own.constructor().onError(own.errorHandler);
  around.getPath = own.getPath;
  for (const { method, path, handler } of own.routes) {
    if (isMiddleware(handler)) around.on(method, path, withoutAnswers(handler));
  }
  return { own, around: around.all("*", builtIn) };
}

/** Around a built-in route, middleware may refuse a request, but not serve it as `serveStatic` would. */
function withoutAnswers(middleware: Loose) {
  return async (context: Loose, next: () => Promise<void>) => {
    let wentOn = false;
    const given = await middleware(context, () => {
      wentOn = true;
      return next();
    });
    const answer = context.finalized ? context.res : given;
    if (wentOn || !answer?.ok || context.req.method === "OPTIONS") return given;
    answer.body?.cancel().catch(() => {});
    context.res = undefined;
    context.finalized = false;
    await next();
  };
}

async function builtIn(context: Loose): Promise<Response> {
  const exchange = exchanges.get(context.env) as Exchange;
  const { raw } = context.req;
  // Middleware changes a body by replacing the request.
  const isReplaced = raw !== exchange.request && raw.body;
  const holder = raw.bodyUsed ? context.req : raw; // Hono keeps a body that it has read.
  const body = isReplaced ? new Uint8Array(await holder.arrayBuffer()) : null;
  const started = await exchange.call.ask("call_built_in", [...raw.headers], body);
  exchange.builtInBody = pulled(exchange.call, "read_built_in");
  return responseOf(started, exchange.builtInBody);
}

/** Middleware takes `next`, perhaps among `...args`. So does what `mount` adds, which is a route. */
function isMiddleware(handler: Loose): boolean {
  const own = innermost(handler);
  if (/await applicationHandler\(/.test(String(own))) return false;
  return own.length > 1 || /^[^(]*\([^)]*\.\.\./.test(String(own));
}

function innermost(handler: Loose): Loose {
  return handler.__COMPOSED_HANDLER ? innermost(handler.__COMPOSED_HANDLER) : handler;
}
