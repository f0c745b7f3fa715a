// A chat page as LangGraph's guides build one. The query names the server, the graph and the thread.
import { useStream } from "@langchain/langgraph-sdk/react";
import { useState } from "react";
import { createRoot } from "react-dom/client";

const query = new URLSearchParams(location.search);

function Chat() {
  const [threadId, setThreadId] = useState(query.get("thread"));
  const [text, setText] = useState("");
  const chat = useStream({
    apiUrl: query.get("api"),
    assistantId: query.get("graph"),
    defaultHeaders: { "x-user": "ada" },
    threadId,
    onThreadId(id) {
      query.set("thread", id);
      history.replaceState(null, "", `?${query}`);
      setThreadId(id);
    },
    fetchStateHistory: { limit: 100 },
    reconnectOnMount: query.has("rejoin"),
  });
  const typed = { messages: [{ type: "human", content: text }] };

  return (
    <main aria-busy={chat.isLoading || chat.isThreadLoading}>
      <ul>
        {chat.messages.map((message, index) => (
          <Message key={message.id} chat={chat} message={message} index={index} typed={typed} />
        ))}
      </ul>
      {chat.error && <p role="alert">{String(chat.error.name ?? chat.error)}</p>}
      {chat.interrupt?.value && (
        <button onClick={() => chat.submit(undefined, { command: { resume: true } })}>
          Approve {chat.interrupt.value.arguments.amount}
        </button>
      )}
      <input value={text} onChange={(event) => setText(event.target.value)} />
      <button onClick={() => chat.submit(typed)}>Send</button>
      <button onClick={() => chat.stop()}>Stop</button>
    </main>
  );
}

function Message({ chat, message, index, typed }) {
  const { firstSeenState, branch, branchOptions } = chat.getMessagesMetadata(message, index) ?? {};
  const checkpoint = firstSeenState?.parent_checkpoint;
  const place = branchOptions?.indexOf(branch);
  return (
    <li>
      <p className={message.type}>{message.content}</p>
      <button onClick={() => chat.submit(typed, { checkpoint })}>Edit</button>
      <button onClick={() => chat.submit(undefined, { checkpoint })}>Regenerate</button>
      {branchOptions?.length > 1 && (
        <button className="branch" onClick={() => chat.setBranch(branchOptions.at(place - 1))}>
          {place + 1} of {branchOptions.length}
        </button>
      )}
    </li>
  );
}

createRoot(document.getElementById("root")).render(<Chat />);
