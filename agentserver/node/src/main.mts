/** The Node process that runs a project's code for one of the server's processes. */

import { Worker } from "node:worker_threads";
import * as auth from "./auth.mts";
import { current, lasting, listen } from "./channel.mts";
import * as embedding from "./embedding.mts";
import * as graphs from "./graphs.mts";
import * as hono from "./hono.mts";
import { stream } from "./runs.mts";
import { serveSdkClients } from "./web.mts";

// On a thread of its own, since the project's code may be blocking this one when the server dies.
const WATCHDOG = `
  const { workerData: server } = require("node:worker_threads");
  setInterval(() => process.ppid === server || process.kill(-process.pid, "SIGKILL"), 250);
`;

/** Ends this process, and the programs that it has started. */
function end(): void {
  process.kill(-process.pid, "SIGKILL");
}

/** Sends what is written to a stream to the server's log, with the ids of its run or request. */
function logged(output: NodeJS.WriteStream, level: string): void {
  output.write = (chunk: string | Uint8Array, ...rest: unknown[]) => {
    const text = typeof chunk === "string" ? chunk : Buffer.from(chunk).toString();
    lasting.tell("log", level, text, current.getStore()?.about.ids ?? {});
    const done = rest.at(-1);
    if (typeof done === "function") process.nextTick(done);
    return true;
  };
}

new Worker(WATCHDOG, { eval: true, workerData: Number(process.argv[3]), execArgv: [], env: {} });
setInterval(() => lasting.tell("alive"), 500);
lasting.tell("loading", -1);
logged(process.stdout, "INFO");
logged(process.stderr, "WARNING");

// The server decides when to stop, and first hands its runs back.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => {});
// One run's stray error, or its call of `exit`, must not end the runs beside it.
process.on("uncaughtException", (error) => console.error("Uncaught:", error));
process.on("unhandledRejection", (error) => console.error("Unhandled rejection:", error));
process.exit = (code) => {
  throw Object.assign(new Error(`process.exit(${code ?? ""}) was called`), { name: "ProcessExit" });
};

serveSdkClients();
const { bound, pointerTo, ...ofGraphs } = graphs;
listen({ ...ofGraphs, ...auth, ...hono, ...embedding, stream }, end);
