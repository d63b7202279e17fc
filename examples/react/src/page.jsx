import { Client } from "@langchain/langgraph-sdk";
import { useStream } from "@langchain/langgraph-sdk/react";
import { LoadExternalComponent, uiMessageReducer } from "@langchain/langgraph-sdk/react-ui";
import { useState } from "react";
import { createRoot } from "react-dom/client";

// The build puts in API_URL. See package.json.
const client = new Client({ apiUrl: API_URL });

function Page({ firstThreadId, unfinishedRunId }) {
  const [threadId, setThreadId] = useState(firstThreadId);
  const stream = useStream({
    client,
    assistantId: "agent",
    threadId,
    reconnectOnMount: () => remembering(unfinishedRunId),
    onThreadId(id) {
      history.replaceState(null, "", `#${id}`);
      setThreadId(id);
    },
    onCustomEvent(event, { mutate }) {
      mutate((values) => ({ ui: uiMessageReducer(values.ui ?? [], event) }));
    },
  });
  const ask = (form) =>
    void stream.submit({ messages: [{ type: "human", content: form.get("destination") }] });
  // An interrupt without a value only says that the graph has steps left.
  const question = stream.interrupt?.value ? stream.interrupt : null;
  // Naming the question keeps a tab that is out of date from answering a later one.
  const answer = (text) => stream.submit(null, { command: { resume: { [question.id]: text } } });

  return (
    <main aria-busy={stream.isLoading}>
      <h1>Book a train</h1>
      {stream.messages.map((message) => (
        <Message key={message.id} message={message} stream={stream} />
      ))}
      {stream.error && <Problem error={stream.error} />}
      {question ? (
        <fieldset disabled={stream.isLoading}>
          <legend>{question.value}</legend>
          <button onClick={() => answer("yes")}>Yes</button>
          <button onClick={() => answer("no")}>No</button>
        </fieldset>
      ) : (
        <form action={ask}>
          <label>
            Where to?
            <input name="destination" required />
          </label>
          <button disabled={stream.isLoading}>Send</button>
        </form>
      )}
    </main>
  );
}

function Message({ message, stream }) {
  const cards = (stream.values.ui ?? []).filter((ui) => ui.metadata?.message_id === message.id);
  return (
    <article className={message.type}>
      <p>{message.content}</p>
      {cards.map((ui) => (
        <LoadExternalComponent key={ui.id} stream={stream} message={ui} />
      ))}
    </article>
  );
}

function Problem({ error }) {
  const unknown = [404, 422].includes(error.status);
  return (
    <p role="alert">
      {unknown ? "There is no such conversation." : `Something went wrong: ${error.message ?? error}`}{" "}
      <a href={location.pathname}>Start a new one</a>
    </p>
  );
}

// Where the hook keeps the run to rejoin. Its own `sessionStorage` would be empty in a second tab.
function remembering(runId) {
  return {
    getItem: () => runId ?? null,
    setItem: (key, id) => (runId = id),
    removeItem: () => (runId = null),
  };
}

// The thread's id is in the address, so that a reload or another tab finds it again.
async function open(threadId) {
  const [latest] = threadId ? await client.runs.list(encodeURIComponent(threadId), { limit: 1 }) : [];
  const unfinished = ["pending", "running"].includes(latest?.status);
  return <Page firstThreadId={threadId} unfinishedRunId={unfinished ? latest.run_id : null} />;
}

const root = createRoot(document.getElementById("root"));
open(location.hash.slice(1) || null)
  .catch((error) => <Problem error={error} />)
  .then((page) => root.render(page));
addEventListener("hashchange", () => location.reload());
