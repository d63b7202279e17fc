/** HTTP requests and responses that cross the socket. See `agentserver/node/web.py`. */

import { type Call, current } from "./channel.mts";
import type { Loose } from "./values.mts";

const OWN_SERVER = "http://agentserver.invalid";
const WITHOUT_BODY = [101, 204, 205, 304];

/** A request whose body is fetched from the server only if it is read. */
export function requestOf(call: Call, { method, scheme, target, headers }: Loose): Request {
  const all = new Headers(headers);
  const url = new URL(`${scheme}://localhost${target}`);
  url.host = all.get("host") ?? url.host; // Set apart, so that a header cannot change the path.
  const body = ["GET", "HEAD"].includes(method) ? null : pulled(call, "read_request");
  return new Request(url, { method, headers: all, body, duplex: "half", signal: call.signal });
}

export function responseOf({ status, headers }: Loose, body: ReadableStream): Response {
  return new Response(WITHOUT_BODY.includes(status) ? null : body, { status, headers });
}

/** A stream that asks a service for each chunk, until that gives none. */
export function pulled(call: Call, service: string, ...args: unknown[]): ReadableStream {
  return new ReadableStream(
    {
      async pull(controller) {
        const chunk = call.decode(await call.ask(service, ...args));
        if (chunk) controller.enqueue(chunk);
        else controller.close();
      },
    },
    { highWaterMark: 0 },
  );
}

/** Has the SDK's `new Client()`, if it is given no URL, call this server with no socket. */
export function serveSdkClients(): void {
  let elsewhere: typeof fetch | undefined;
  Object.assign(globalThis, { [Symbol.for("langgraph_api:url")]: OWN_SERVER });
  // The SDK reads this as a request is made. It sends the request later, from a queue, where the
  // current call may be another user's.
  Object.defineProperty(globalThis, Symbol.for("lg:fetch_implementation"), {
    get(): typeof fetch {
      const call = current.getStore();
      return (input, init) =>
        String(input instanceof Request ? input.url : input).startsWith(`${OWN_SERVER}/`)
          ? ownFetch(call, new Request(input, init))
          : (elsewhere ?? fetch)(input, init);
    },
    set(given) {
      elsewhere = given;
    },
  });
}

async function ownFetch(call: Call | undefined, request: Request): Promise<Response> {
  if (!call || call.isOver) {
    // The SDK would try a thrown error again and again.
    const detail = "A client with no apiUrl works only during a run or a request.";
    return Response.json({ detail }, { status: 400 });
  }
  const body = new Uint8Array(await request.arrayBuffer());
  const { method, url, headers, signal } = request;
  signal.throwIfAborted();
  const started = await new Promise<Loose>((resolve, reject) => {
    signal.addEventListener("abort", () => reject(signal.reason));
    call.ask("fetch", method, url, [...headers], body).then(resolve, reject);
  });
  const chunks = pulled(call, "read_fetched", started.number);
  return responseOf(started, chunks.pipeThrough(new TransformStream(), { signal }));
}
