/** A graph's types, as JSON Schemas. */

import type { Library } from "./library.mts";
import type { Loose } from "./values.mts";

export async function schemasOf(graph: Loose, library: Library): Promise<object> {
  const zod = await library.load("@langchain/langgraph/zod/schema").catch(() => ({})); // Before 0.3.
  const { _inputDefinition, _outputDefinition, _schemaDefinition } = graph.builder ?? {};
  const context = attempted(zod.getConfigTypeSchema, graph) ?? null;
  return {
    input_schema: attempted(zod.getInputTypeSchema, graph) ?? ofChannels(_inputDefinition),
    output_schema: attempted(zod.getOutputTypeSchema, graph) ?? ofChannels(_outputDefinition),
    state_schema: attempted(zod.getStateTypeSchema, graph) ?? ofChannels(_schemaDefinition),
    config_schema: context,
    context_schema: context,
  };
}

/** What a tool's schema refuses in some arguments. A tool with a JSON Schema has no parser. */
export async function refusedBy(
  { schema }: Loose,
  given: unknown,
  library: Library,
): Promise<string[]> {
  if (schema?.safeParseAsync) {
    const { error } = await schema.safeParseAsync(given);
    return (error?.issues ?? []).map(({ path, message }: Loose) => `${path.join(".")}: ${message}`);
  }
  const { validate } = await library.load("@langchain/core/utils/json_schema");
  const { errors } = validate(given, schema ?? {});
  return errors.map(({ instanceLocation, error }: Loose) => `${instanceLocation}: ${error}`);
}

function attempted(generate: (graph: unknown) => object | undefined, graph: unknown) {
  try {
    return generate(graph);
  } catch {
    return undefined; // The state holds types that JSON Schema cannot express.
  }
}

/** An `Annotation` has no types at run time. Its keys are known, and a default tells a type. */
function ofChannels(definition?: Record<string, Loose>): object | null {
  if (!definition) return null;
  const properties = Object.entries(definition).map(([key, given]) => {
    const channel = typeof given === "function" ? given() : given;
    return [key, { title: key, ...typeOf(channel?.initialValueFactory?.()) }];
  });
  return { type: "object", properties: Object.fromEntries(properties) };
}

function typeOf(value: unknown): object {
  if (Array.isArray(value)) return { type: "array", items: {} };
  return ["string", "number", "boolean"].includes(typeof value) ? { type: typeof value } : {};
}
