import { useStream } from "@langchain/langgraph-sdk/react";
import { LoadExternalComponent, uiMessageReducer } from "@langchain/langgraph-sdk/react-ui";
import { useState } from "react";
import { createRoot } from "react-dom/client";

const API_URL = globalThis.API_URL ?? "http://127.0.0.1:2024";

function Page() {
  // The thread's id is in the address, so that a reload finds it again.
  const [threadId, setThreadId] = useState(location.hash.slice(1) || null);
  const stream = useStream({
    apiUrl: API_URL,
    assistantId: "agent",
    threadId,
    reconnectOnMount: true,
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
  const answer = (resume) => stream.submit(null, { command: { resume } });

  return (
    <main aria-busy={stream.isLoading}>
      <h1>Book a train</h1>
      {stream.messages.map((message) => (
        <Message key={message.id} message={message} stream={stream} />
      ))}
      {stream.error && <p role="alert">{String(stream.error.message ?? stream.error)}</p>}
      {stream.interrupt ? (
        <fieldset disabled={stream.isLoading}>
          <legend>{stream.interrupt.value}</legend>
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

createRoot(document.getElementById("root")).render(<Page />);
