/** Opening the project's graphs, and all that the server asks of one but a run. */

import type { Call } from "./channel.mts";
import { exported, type Library, libraryOf, type Reference, SetupError } from "./library.mts";
import { addressOf, type Saver, saverFor } from "./saver.mts";
import { refusedBy, schemasOf } from "./schemas.mts";
import { storeFor } from "./store.mts";
import type { Loose } from "./values.mts";

/** Which graph a call is about. */
interface Place extends Reference {
  id: string;
  /** The number under which a factory's graph is kept. */
  built?: number;
  /** The nodes that lead from there to a subgraph. */
  path: string[];
}

interface Source {
  library: Library;
  graph?: Loose;
  factory?: (config: unknown) => unknown;
}

const NOT_OUTPUT = ["__error__", "__interrupt__", "__resume__", "__scheduled__"];
const STARTING_POINT = ["checkpoint_id", "checkpoint_ns", "checkpoint_map"];

const sources = new Map<string, Promise<Source>>();
const built = new Map<number, Source>();

/** Imports a graph, and gives its outline, or null for a factory. */
export async function load(_: Call, { place }: { place: Place }) {
  const { graph } = await sourceOf(place);
  return graph ? outlineOf(graph) : null;
}

/** Calls a factory, and keeps its graph until `release`. */
export async function build(call: Call, { place, config }: { place: Place; config: unknown }) {
  const { factory, library } = await sourceOf(place);
  call.library = library;
  const given = { ...call.decode(config), store: storeFor(call, library) };
  const graph = compiled(await factory?.(given));
  if (!graph) throw new TypeError(`The factory of graph '${place.id}' did not return a graph.`);
  const source = { graph, library: await libraryOf(place.file, graph) };
  if (!call.signal.aborted) built.set(place.built as number, source);
  return outlineOf(graph);
}

export async function release(_: Call, number: number) {
  built.delete(number);
}

/** The graph on the server's checkpointer and store, whatever it was compiled with. */
export async function bound(call: Call, place: Place): Promise<Loose> {
  const source = place.built ? (built.get(place.built) as Source) : await sourceOf(place);
  const { library } = source;
  call.library = library;
  let { graph } = source;
  for (const name of place.path) graph = new Map(graph.getSubgraphs()).get(name);
  if (!graph.builder && !graph.nodes) return graph; // A RemoteGraph.
  const pairsTasks = graph.channels.__pregel_tasks?.fromCheckpoint().checkpoint().length === 2;
  const configurable = { ...graph.config?.configurable };
  // After `.withConfig(config)` in a factory, each read would be of the run's first checkpoint.
  for (const key of Object.keys(configurable)) {
    if (STARTING_POINT.includes(key) || key.startsWith("__pregel_")) delete configurable[key];
  }
  return new graph.constructor({
    ...graph,
    autoValidate: false,
    name: graph.name && graph.name !== "LangGraph" ? graph.name : place.id,
    config: graph.config && { ...graph.config, configurable },
    checkpointer: saverFor(call, library, pairsTasks),
    store: storeFor(call, library),
  });
}

export async function state(call: Call, { place, config, subgraphs }: Loose) {
  const graph = await bound(call, place);
  const given = call.decode(config);
  // Naming the saver tells LangGraph that this graph owns the namespace.
  if (place.path.length) given.configurable.__pregel_checkpointer = graph.checkpointer;
  const snapshot = await graph.getState(given, { subgraphs });
  return shown(snapshot, given.configurable.checkpoint_id ? undefined : graph.checkpointer);
}

export async function history(call: Call, { place, config, options }: Loose) {
  const graph = await bound(call, place);
  const found = [];
  for await (const each of graph.getStateHistory(call.decode(config), options)) {
    found.push(shown(each));
  }
  return found;
}

export async function updateState(call: Call, { place, config, supersteps, context }: Loose) {
  const graph = await bound(call, place);
  if (!graph.bulkUpdateState) {
    const [
      {
        updates: [first, ...more],
      },
      ...later
    ] = call.decode(supersteps);
    if (more.length || later.length) throw call.library?.tooOld("An edit of several steps", "0.3");
    return pointerTo(await graph.updateState(call.decode(config), first.values, first.asNode));
  }
  return pointerTo(
    await graph.bulkUpdateState({ ...call.decode(config), context }, call.decode(supersteps)),
  );
}

export async function reduce(call: Call, { place, key, value, update }: Loose) {
  const graph = await bound(call, place);
  const channel = graph.channels[key].fromCheckpoint(call.decode(value));
  channel.update([call.decode(update)]);
  return channel.get();
}

export async function schemas(call: Call, { place }: Loose) {
  return schemasOf(await bound(call, place), call.library as Library);
}

/** What the graph's tool of this name would refuse in the arguments, or null if it has none. */
export async function checkToolCall(call: Call, { place, name, given }: Loose) {
  const graph = await bound(call, place);
  const inner: [string, Loose][] = [...(graph.getSubgraphs?.(undefined, true) ?? [])];
  const tools = [graph, ...inner.map(([, each]) => each)]
    .flatMap((each): Loose[] => Object.values(each.nodes ?? {}))
    .flatMap((node) => node.bound?.tools ?? [])
    .filter((tool) => tool.name === name);
  const verdicts = await Promise.all(
    tools.map((tool) => refusedBy(tool, given, call.library as Library)),
  );
  return verdicts.sort((one, other) => one.length - other.length)[0] ?? null;
}

export async function drawing(call: Call, { place, config, xray }: Loose) {
  const graph = await bound(call, place);
  return (
    await (graph.getGraphAsync ?? graph.getGraph).call(graph, { ...call.decode(config), xray })
  ).toJSON();
}

function sourceOf({ file, name }: Reference): Promise<Source> {
  const key = `${file}:${name}`;
  const source = sources.get(key) ?? open({ file, name });
  sources.set(key, source);
  return source;
}

async function open(reference: Reference): Promise<Source> {
  const target = await exported(reference);
  if (typeof target === "function") {
    return { library: await libraryOf(reference.file), factory: target };
  }
  const graph = compiled(target);
  if (graph) return { library: await libraryOf(reference.file, graph), graph };
  const kind = target?.constructor?.name ?? typeof target;
  throw new SetupError(`expected a graph or a graph factory, not ${kind}`);
}

/** What `createAgent` returns holds its graph, and a builder has yet to be compiled. */
function compiled(target: Loose): Loose {
  const graph = target?.getState && target.nodes ? target : (target?.graph ?? target?.compile?.());
  return graph?.getState && graph.nodes ? graph : undefined;
}

/** The facts of `Outline` in `agentserver/graphs/interface.py`, and those of each subgraph. */
function outlineOf(graph: Loose, parents: unknown[] = []): object {
  const isOpaque = !graph.nodes || parents.includes(graph);
  const nodes: [string, Loose][] = isOpaque ? [] : Object.entries(graph.nodes);
  const inner: [string, Loose][] = isOpaque ? [] : [...(graph.getSubgraphs?.() ?? [])];
  const [keys, output] = [graph.streamChannelsAsIs, graph.outputChannels];
  const hasKeys = Array.isArray(keys) && Array.isArray(output);
  return {
    nodes: nodes.map(([name]) => name),
    interrupt_before: graph.interruptBefore ?? [],
    interrupt_after: graph.interruptAfter ?? [],
    private_keys: hasKeys ? keys.filter((key) => !output.includes(key)) : [],
    untracked_keys: Object.keys(graph.channels ?? {}).filter(
      (key) => graph.channels[key].lc_graph_name === "UntrackedValue",
    ),
    graph_nodes: nodes.filter(([, node]) => node.bound?.lg_is_pregel).map(([name]) => name),
    subgraphs: inner.map(([name, each]) => [name, outlineOf(each, [...parents, graph])]),
  };
}

/** A config with nothing but the checkpoint that it names. */
export function pointerTo(config: Loose): Loose {
  if (!config) return null;
  const { checkpoint_map } = config.configurable ?? {};
  return { configurable: { ...addressOf(config), checkpoint_map } };
}

/**
 * A snapshot as Python's LangGraph gives it. `saver` is given for the latest state, in which a task
 * that has finished no longer waits, and one that has had only some of its answers is still next.
 */
function shown(snapshot: Loose, saver?: Saver): object {
  const writes = saver?.read.get(snapshot.config.configurable?.checkpoint_id)?.pendingWrites ?? [];
  const done = new Set(writes.filter(([, key]) => !NOT_OUTPUT.includes(key)).map(([id]) => id));
  const unfinished = snapshot.tasks.filter((task: Loose) => !done.has(task.id));
  return {
    ...snapshot,
    next: saver ? unfinished.map((task: Loose) => task.name) : snapshot.next,
    config: pointerTo(snapshot.config),
    parentConfig: pointerTo(snapshot.parentConfig),
    tasks: snapshot.tasks.map((task: Loose) => ({
      ...task,
      interrupts: done.has(task.id) ? [] : task.interrupts,
      state: task.state?.tasks ? shown(task.state, saver) : pointerTo(task.state),
    })),
  };
}
