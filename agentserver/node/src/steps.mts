/** Telling the server when each node, model call and tool begins and ends. */

import type { Call } from "./channel.mts";
import type { Library } from "./library.mts";
import { describeError, type Loose } from "./values.mts";

type Id = string;

/** A LangChain callback handler for one run. See `runs/steps/reported.py` for the other side. */
export function stepReporter(
  call: Call,
  { langgraph }: Library,
  beforeNode?: () => Promise<void>,
): object {
  /** For each of LangChain's runs that is under way, the step that it is or is in. */
  const within = new Map<Id | undefined, Id | undefined>();
  const nodes = new Map<string, Id>();
  const namespaces = new Map<Id, string>();
  const silent = new Set<Id>();

  function parentOf(parent: Id | undefined, metadata: Loose): Id | undefined {
    return within.get(parent) ?? nodes.get(metadata?.langgraph_checkpoint_ns);
  }

  /** The server stores these before the graph goes on, and may end the run instead. */
  async function stored(step: object): Promise<void> {
    if (call.isOver && !call.signal.aborted) return; // The run has left some work behind.
    try {
      await call.ask("step", step);
    } catch (error) {
      await call.over; // Or a node that catches the error could still have its result stored.
      if (call.signal.aborted) throw error;
    }
  }

  function ending(id: Id, error?: Loose): object {
    within.delete(id);
    // LangGraph also throws to pause, and to hand over to a parent.
    if (!error || error.name === "ParentCommand") return { id, status: "success" };
    if (error.is_bubble_up || call.signal.aborted) return { id, status: "interrupted" };
    return { id, status: "error", error: describeError(error) };
  }

  function endChain(id: Id, error?: unknown): void {
    const step = ending(id, error);
    if (nodes.delete(namespaces.get(id) as string)) call.tell("step", step);
    namespaces.delete(id);
  }

  function startModel(operation: string) {
    return (model: Loose, _: unknown, id: Id, parent: Id, ...rest: Loose[]) => {
      const [, , metadata, runName] = rest;
      const name = metadata?.ls_model_name ?? runName ?? model?.id?.at(-1) ?? "model";
      const details = { operation, provider: metadata?.ls_provider ?? "" };
      within.set(id, id);
      silent.add(id);
      return stored({ id, kind: "model", name, parent: parentOf(parent, metadata), details });
    };
  }

  function token(id: Id): void {
    if (silent.delete(id)) call.tell("step", { id, status: "first_token" });
  }

  return {
    name: "AgentServerSteps",
    awaitHandlers: true,
    raiseError: true,
    copy() {
      return this;
    },

    handleChainStart(_: unknown, __: unknown, id: Id, parent: Id, ...rest: Loose[]) {
      const [, metadata, , name] = rest;
      const namespace = metadata?.langgraph_checkpoint_ns;
      let step = parentOf(parent, metadata);
      // Whatever runs inside a node inherits its metadata, and may share its name.
      const isNode = namespace && name === metadata.langgraph_node && name !== "__start__";
      if (isNode && !nodes.has(namespace)) {
        call.tell("step", { id, kind: "node", name, parent: step });
        nodes.set(namespace, id);
        namespaces.set(id, namespace);
        step = id;
      }
      within.set(id, step);
      return step === id ? beforeNode?.() : undefined;
    },
    handleChainEnd: (_: unknown, id: Id) => endChain(id),
    handleChainError: (error: unknown, id: Id) => endChain(id, error),

    handleToolStart(tool: Loose, _: unknown, id: Id, parent: Id, ...rest: Loose[]) {
      const [, metadata, runName, tool_call_id] = rest;
      const path: string[] = (metadata?.langgraph_checkpoint_ns ?? "").split("|");
      const [task, namespace] = [path.pop(), path.join("|")];
      const checkpoint_id = langgraph.getConfig?.()?.configurable?.checkpoint_map?.[namespace];
      const place = task ? { namespace, task_id: task.split(":").at(-1), checkpoint_id } : {};
      const [name, details] = [runName ?? tool?.name ?? "tool", { tool_call_id, ...place }];
      within.set(id, id);
      return stored({ id, kind: "tool", name, parent: parentOf(parent, metadata), details });
    },
    handleToolEnd(output: Loose, id: Id) {
      const failed = output?._getType?.() === "tool" && output.status === "error";
      const details = { tool_call_id: output?.tool_call_id };
      call.tell("step", { ...ending(id), details, ...(failed && { status: "error" }) });
    },
    handleToolError: (error: unknown, id: Id) => call.tell("step", ending(id, error)),

    handleChatModelStart: startModel("chat"),
    handleLLMStart: startModel("text_completion"),
    handleLLMNewToken: (_: unknown, __: unknown, id: Id) => token(id),
    handleChatModelStreamEvent: (_: unknown, id: Id) => token(id),
    handleLLMEnd(result: Loose, id: Id) {
      const {
        id: reply,
        usage_metadata,
        response_metadata,
      } = result.generations[0]?.[0]?.message ?? {};
      const counts = result.llmOutput?.tokenUsage;
      const usage =
        usage_metadata ??
        (counts?.promptTokens === undefined
          ? undefined
          : { input_tokens: counts.promptTokens, output_tokens: counts.completionTokens });
      const model = response_metadata?.model_name ?? response_metadata?.model;
      silent.delete(id);
      return stored({ ...ending(id), reply: { id: reply, model, usage } });
    },
    handleLLMError: (error: unknown, id: Id) => call.tell("step", ending(id, error)),
  };
}
