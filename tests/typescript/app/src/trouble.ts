/** A graph whose second node misbehaves as its input says. Each node notes in a file that it began. */

import { appendFileSync, existsSync, readFileSync, rmSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { interrupt, START, StateGraph } from "@langchain/langgraph";
import { State } from "@/lib/state.js";

const outage = process.env.OUTAGE_FILE;
if (outage && existsSync(outage) && readFileSync(outage, "utf8") === `${process.ppid}`) {
  rmSync(outage);
  throw new Error("a service is away");
}

export const graph = new StateGraph(State)
  .addNode("before", ({ given }) => {
    appendFileSync(given.journal, "before\n");
    return { log: ["before", ...(given.asks ? [interrupt("go?")] : [])] };
  })
  .addNode("act", async ({ given: { act, journal } }, { signal }) => {
    signal.addEventListener("abort", () => appendFileSync(journal, "aborted\n"));
    appendFileSync(journal, `act ${process.pid}\n`);
    console.log("acting:", act);
    if (act === "throw") throw new TypeError("thrown on purpose");
    if (act === "exit") process.exit(3);
    if (act === "crash") process.kill(process.pid, "SIGKILL");
    if (act === "block") Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
    while (act === "chatter") {
      console.log("still blocking");
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
    }
    if (act === "stray") void Promise.reject(new Error("stray"));
    if (act === "environment") return { log: [{ ...process.env }] };
    while (act === "hold" && !existsSync(`${journal}.release`))
      await setTimeout(20, null, { signal });
    return { log: ["act"] };
  })
  .addNode("after", () => ({ log: ["after"] }))
  .addEdge(START, "before")
  .addEdge("before", "act")
  .addEdge("act", "after")
  .compile();
