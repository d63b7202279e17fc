/** Importing the project's files, and the copy of LangGraph.js that they use. */

import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";
import type * as LangGraph from "@langchain/langgraph";
import { lasting } from "./channel.mts";
import type { Loose } from "./values.mts";

/** An export of a file. With no name, it is the default one. */
export interface Reference {
  file: string;
  name: string;
}

export interface Library {
  langgraph: typeof LangGraph;
  checkpoint: Loose;
  messages: Loose;
  serde: Loose;
  version: string;
  /** Without them, an answer could reach a question that it was not given for. */
  hasInterruptIds: boolean;
  tooOld(feature: string, needed: string): Error;
  /** Imports a package as LangGraph.js itself would. */
  load(specifier: string): Promise<Loose>;
}

const LANGGRAPH = "@langchain/langgraph";

const require = createRequire(import.meta.url);
const libraries = new Map<string, Promise<Library>>();

/** An error whose message says all, so that a stack would add nothing. */
export class SetupError extends Error {}

export async function exported({ file, name }: Reference): Promise<Loose> {
  lasting.tell("loading", 1); // An import may block for long, which is no stall.
  try {
    const module = await import(pathToFileURL(file).href);
    // The exports of a CommonJS file may all be under `default`, its own default one too.
    const inner = module.default;
    const found = name
      ? (module[name] ?? inner?.[name])
      : inner?.__esModule
        ? inner.default
        : inner;
    if (found !== undefined) return await found;
    throw new SetupError(`${file} has no ${name ? `export '${name}'` : "default export"}`);
  } catch (error) {
    // Node never imports a file twice. This one loaded before, so a new process may manage it.
    if (process.argv[4] === "replacement") {
      console.error(error);
      process.kill(process.pid, "SIGKILL");
    }
    throw error;
  } finally {
    lasting.tell("loading", -1);
  }
}

/**
 * The packages of a file that has been imported. In a monorepo each file may have its own.
 *
 * Each package has two builds, and `instanceof` holds only within one. A graph shows which it took.
 */
export function libraryOf(file: string, graph?: Loose): Promise<Library> {
  const manifest = findLangGraph(file);
  const required = require.cache[createRequire(manifest).resolve(LANGGRAPH)]?.exports;
  const channel = Object.values(graph?.channels ?? {}).at(-1);
  const isCommonJs =
    !!required && (graph ? channel instanceof required.BaseChannel : file in require.cache);
  const key = `${manifest} ${isCommonJs}`;
  if (!libraries.has(key)) libraries.set(key, open(manifest, isCommonJs));
  return libraries.get(key) as Promise<Library>;
}

function findLangGraph(file: string): string {
  const direct = resolved(file, LANGGRAPH) ?? resolved(`${process.cwd()}/`, LANGGRAPH);
  // A strict package manager hides it from a project that names only a package built on it.
  const through = resolved(file, "langchain");
  const found = direct ?? (through && resolved(through, LANGGRAPH));
  if (found) return found;
  throw Object.assign(new Error(`Cannot find package '${LANGGRAPH}'`), { name: "NotInstalled" });
}

function resolved(from: string, name: string): string | undefined {
  try {
    return createRequire(from).resolve(`${name}/package.json`);
  } catch {
    return undefined;
  }
}

async function open(manifest: string, isCommonJs: boolean): Promise<Library> {
  const beside = createRequire(manifest);
  const { version } = beside(manifest);
  const [major, minor] = version.split(".").map(Number);
  if (major > 1 || (major === 0 && minor < 2)) {
    throw Object.assign(new SetupError(version), { name: "WrongVersion" });
  }
  if (major === 0) {
    console.warn(`${LANGGRAPH} ${version} lacks features that the server has. Upgrade it to 1.x.`);
  }
  const load = async (specifier: string) =>
    isCommonJs
      ? beside(specifier)
      : import(import.meta.resolve(specifier, pathToFileURL(manifest).href));
  const checkpoint = await load("@langchain/langgraph-checkpoint");
  return {
    langgraph: await load(LANGGRAPH),
    messages: await load("@langchain/core/messages"),
    serde: new checkpoint.MemorySaver().serde,
    checkpoint,
    version,
    hasInterruptIds: major > 0 || minor >= 4,
    tooOld: (feature, needed) =>
      new SetupError(
        `${feature} needs ${LANGGRAPH} ${needed} or newer. The project has ${version}.`,
      ),
    load,
  };
}
