/** A route of the project's own, beside the server's. */

import { Hono } from "hono";

export const app = new Hono().get("/hello/:name", (c) => c.json({ hello: c.req.param("name") }));
