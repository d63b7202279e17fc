// The JS SDK's client against a server: node client.js <URL> <case>
import assert from "node:assert/strict";
import { Client } from "@langchain/langgraph-sdk";

const [apiUrl, chosen] = process.argv.slice(2);
const options = { apiUrl, apiKey: "ticket-office" };
const client = new Client(options);
const input = { messages: [{ type: "human", content: "Oslo" }] };
const OFFER = "The next train to Oslo leaves at 9:15, and a window seat is free.";
const newThread = async () => (await client.threads.create()).thread_id;

async function all(parts) {
  const seen = [];
  for await (const part of parts) seen.push(part);
  return seen;
}

const spoken = (parts) =>
  parts.flatMap(({ event, data }) => (event === "messages" ? data[0].content : [])).join("");

async function assistants() {
  const { assistant_id: id } = await client.assistants.create({ graphId: "agent", name: "js" });
  assert.equal((await client.assistants.update(id, { metadata: { a: 1 } })).version, 2);
  assert.equal((await client.assistants.getVersions(id)).length, 2);
  assert.equal((await client.assistants.setLatest(id, 1)).version, 1);
  const page = await client.assistants.search({ limit: 1, includePagination: true });
  assert.equal(page.next, "1");
  assert.equal(await client.assistants.count({ name: "js" }), 1);
  assert.ok((await client.assistants.getGraph(id, { xray: true })).nodes.length);
  assert.ok((await client.assistants.getSchemas(id)).state_schema);
  assert.deepEqual(await client.assistants.getSubgraphs(id, { recurse: true }), {});
  await client.assistants.delete(id);
  await assert.rejects(client.assistants.get(id), { status: 404 });
}

async function threads() {
  const supersteps = [{ updates: [{ values: { destination: "Oslo" }, asNode: "offer" }] }];
  const { thread_id: id } = await client.threads.create({ graphId: "agent", supersteps, ttl: 60 });
  await client.threads.update(id, { metadata: { a: 1 }, returnMinimal: true });
  await client.threads.patchState(id, { b: 2 });
  const { metadata } = await client.threads.get(id, { include: ["ttl"] });
  assert.deepEqual([metadata.a, metadata.b], [1, 2]);
  assert.equal(await client.threads.count({ metadata: { b: 2 } }), 1);
  const [found] = await client.threads.search({ ids: [id], select: ["thread_id"] });
  assert.deepEqual(found, { thread_id: id });
  const { checkpoint } = await client.threads.getState(id);
  await client.threads.updateState(id, { values: { destination: "Bergen" }, asNode: "offer" });
  for (const at of [checkpoint, checkpoint.checkpoint_id]) {
    const state = await client.threads.getState(id, at, { subgraphs: true });
    assert.equal(state.values.destination, "Oslo");
  }
  const copy = await client.threads.copy(id);
  assert.equal((await client.threads.getHistory(copy.thread_id))[0].values.destination, "Bergen");
  assert.equal((await client.threads.prune([copy.thread_id])).pruned_count, 1);
  await client.threads.delete(id);
}

async function runs() {
  const id = await newThread();
  let run;
  const streamMode = ["values", "messages-tuple", "updates", "custom", "tools", "tasks"];
  const asked = { input, streamMode, onRunCreated: (made) => (run = made) };
  assert.equal(spoken(await all(client.runs.stream(id, "agent", asked))), OFFER);
  assert.equal(run.thread_id, id);
  const again = { lastEventId: "-1", streamMode: ["messages-tuple"], streamNamespaces: [""] };
  assert.equal(spoken(await all(client.runs.joinStream(id, run.run_id, again))), OFFER);
  const resumed = await client.runs.create(id, "agent", { command: { resume: "yes" } });
  assert.equal((await client.runs.join(id, resumed.run_id)).ui[0].name, "ticket");
  assert.equal((await client.runs.list(id, { select: ["run_id", "status"] })).length, 2);
  const [later, last] = await client.runs.createBatch(
    [1, 2].map(() => ({ assistantId: "agent", thread_id: id, input, after_seconds: 600 })),
  );
  await client.runs.cancel(id, later.run_id, true);
  assert.equal((await client.runs.get(id, later.run_id)).status, "interrupted");
  await client.runs.cancelMany({ threadId: id, runIds: [last.run_id] });
  await client.runs.delete(id, later.run_id);
  assert.equal((await client.runs.wait(null, "agent", { input })).destination, "Oslo");
  for await (const part of client.threads.joinStream(id, { lastEventId: "-" })) {
    assert.equal(part.event, "metadata");
    break;
  }
}

async function reconnection() {
  const requested = [];
  async function droppingOnce(url, init) {
    const response = await fetch(url, init);
    if (requested.push(url) > 1) return response;
    const text = await response.text();
    const chunks = [text.slice(0, text.indexOf("\n\n", text.indexOf("Oslo ")) + 2)];
    const body = new ReadableStream({
      async pull(stream) {
        if (chunks.length) return stream.enqueue(new TextEncoder().encode(chunks.pop()));
        await new Promise((resolve) => setTimeout(resolve, 50));
        stream.error(new TypeError("network error"));
      },
    });
    return new Response(body, response);
  }
  const unlucky = new Client({ ...options, callerOptions: { fetch: droppingOnce } });
  const asked = { input, streamMode: "messages-tuple", reconnectDelayMs: () => 0 };
  assert.equal(spoken(await all(unlucky.runs.stream(await newThread(), "agent", asked))), OFFER);
  assert.ok(requested.length > 1);
}

async function storeAndCrons() {
  await client.store.putItem(["a", "b"], "k", { n: 1 });
  const item = await client.store.getItem(["a", "b"], "k", { refreshTtl: false });
  assert.deepEqual(item.value, { n: 1 });
  assert.equal((await client.store.searchItems(["a"], { filter: { n: 1 } })).items.length, 1);
  assert.deepEqual((await client.store.listNamespaces()).namespaces, [["a", "b"]]);
  await client.store.deleteItem(["a", "b"], "k");
  assert.equal(await client.store.getItem(["a", "b"], "k"), null);
  const yearly = { schedule: "0 0 1 1 *", input };
  const cron = await client.crons.create("agent", yearly);
  await client.crons.createForThread(await newThread(), "agent", yearly);
  assert.equal((await client.crons.update(cron.cron_id, { enabled: false })).enabled, false);
  assert.equal((await client.crons.search({ enabled: true })).length, 1);
  await client.crons.delete(cron.cron_id);
  assert.equal(await client.crons.count(), 1);
}

async function eventProtocol(transport) {
  // A browser's socket takes no headers, so the key goes in its address.
  const webSocketFactory = (url) => new WebSocket(`${url}?key=${options.apiKey}`);
  const { threads } = transport === "sse" ? client : new Client({ apiUrl, apiKey: null });
  const thread = threads.stream({ assistantId: "agent", transport, webSocketFactory });
  const messages = thread.messages;
  await thread.run.start({ input });
  for await (const message of messages) {
    assert.equal(await message.text, OFFER);
    break;
  }
  assert.equal((await thread.output).destination, "Oslo");
  const [{ interruptId, namespace, payload }] = thread.interrupts;
  assert.equal(payload, "Book this seat?");
  const custom = await thread.subscribe({ channels: ["custom"] });
  await thread.input.respond({ interrupt_id: interruptId, namespace, response: "yes" });
  let shown;
  while (!shown) {
    for await (shown of custom) break;
    if (!shown) await custom.waitForResume();
  }
  assert.equal(shown.params.data.payload.name, "ticket");
  assert.equal((await thread.state.get({ namespace: [] })).values.destination, "Oslo");
  await thread.close();
}

const cases = { assistants, threads, runs, reconnection, storeAndCrons };
await (cases[chosen] ?? eventProtocol)(chosen);
process.exit(0);
