/** The project's `store.index.embed`. See `agentserver/store/embedding.py`. */

import type { Call } from "./channel.mts";
import { exported, SetupError } from "./library.mts";
import type { Loose } from "./values.mts";

export async function loadEmbedding(_: Call, { reference }: Loose): Promise<null> {
  const model = await exported(reference);
  if (typeof model === "function" || model.embedDocuments) return null;
  throw new SetupError("expected a function or Embeddings");
}

export async function embed(_: Call, { reference, texts, isQuery }: Loose): Promise<number[][]> {
  const model = await exported(reference);
  const vectors = await (typeof model === "function"
    ? model(texts)
    : isQuery
      ? Promise.all([model.embedQuery(texts[0])])
      : model.embedDocuments(texts));
  return Array.from(vectors, (vector: Iterable<number>) => Array.from(vector));
}
