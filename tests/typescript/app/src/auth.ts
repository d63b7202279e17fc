import { Auth, HTTPException } from "@langchain/langgraph-sdk/auth";

export const auth = new Auth()
  .authenticate(async (request) => {
    const identity = request.headers.get("authorization")?.replace("Bearer ", "");
    if (identity === "broken") throw Object.assign(new Error("a secret"), { status: 401 });
    if (!identity) {
      throw new HTTPException(401, { message: "Who?", headers: { "www-authenticate": "Bearer" } });
    }
    const body = request.headers.has("x-read-body") ? await request.json() : null;
    return { identity, permissions: ["read"], body, path: new URL(request.url).pathname };
  })
  .on("*", () => false)
  .on("assistants:read", () => true)
  .on("threads", ({ value, user }) => {
    if ("metadata" in value) value.metadata = { ...value.metadata, owner: user.identity };
    return { owner: user.identity === "nobody" ? (undefined as never) : user.identity };
  })
  .on("threads:delete", ({ permissions, event }) => {
    throw new HTTPException(402, { message: `${event} with ${permissions}` });
  })
  .on("store", ({ value, user }) => {
    value.namespace = [user.identity, ...(value.namespace ?? [])];
  });
