// As `tsc` builds a CommonJS project. A `Send` works only if it comes from the same build.
Object.defineProperty(exports, "__esModule", { value: true });
const { Annotation, START, StateGraph } = require("@langchain/langgraph");

const State = Annotation.Root({
  word: Annotation(),
  shouts: Annotation({ reducer: (old, added) => old.concat(added), default: () => [] }),
});

exports.graph = new StateGraph(State)
  .addNode("rest", () => ({}))
  .addNode("shout", ({ word }) => ({ shouts: [word.toUpperCase()] }))
  .addEdge(START, "rest")
  .addEdge("rest", "shout");
