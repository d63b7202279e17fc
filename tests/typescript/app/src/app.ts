import { Client } from "@langchain/langgraph-sdk";
import { Hono } from "hono";
import { streamSSE } from "hono/streaming";

let streamsLeft = 0;

export const app = new Hono()
  .use("/threads/*", async (c, next) => {
    if (c.req.header("x-block")) return c.json({ detail: "Blocked" }, 418);
    const key = c.req.header("x-key");
    if (key) c.req.raw.headers.set("authorization", `Bearer ${key}`);
    if (c.req.header("x-stamp")) {
      const body = JSON.stringify({
        ...((await c.req.raw.json()) as object),
        metadata: { stamped: true },
      });
      c.req.raw = new Request(c.req.url, { method: "POST", headers: c.req.raw.headers, body });
    }
    await next();
    if (c.req.header("x-wrap")) c.res = Response.json({ wrapped: await c.res.json() });
    c.header("x-seen", c.req.path);
  })
  .use("/threads/*", async (...args) => {
    const [c, next] = args;
    if (c.req.header("x-rest")) return c.text("Blocked", 418);
    if (c.req.header("x-peek")) await c.req.text();
    await next();
  })
  .get("/threads/*", async (c, _next) => c.html("<p>A single-page app"))
  .get("/runs/usage", (c) => c.text("shadow"))
  .mount("/assistants", () => new Response("shadow", { status: 404 }))
  .get("/ok", (c) => c.text("shadow"))
  .post("/threads/search", (c) => c.text("shadow"))
  .post("/shout/:word", async (c) => {
    c.header("set-cookie", "a=1", { append: true });
    c.header("set-cookie", "b=2", { append: true });
    return c.json([c.req.param("word"), c.req.query("end"), await c.req.text()], 201);
  })
  .get("/count", async (c) => c.json(await new Client().assistants.count()))
  .get("/fail", () => {
    throw new Error("a secret");
  })
  .get("/left", (c) => c.json(streamsLeft))
  .get("/ticks", (c) =>
    streamSSE(c, async (stream) => {
      await stream.writeSSE({ data: "tick" });
      await new Promise<void>((resolve) => stream.onAbort(resolve));
      streamsLeft += 1;
    }),
  );
