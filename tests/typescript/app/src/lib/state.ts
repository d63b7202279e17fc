import { Annotation } from "@langchain/langgraph";

export const State = Annotation.Root({
  given: Annotation<Record<string, string>>,
  log: Annotation<unknown[]>({ reducer: (old, added) => old.concat(added), default: () => [] }),
});
