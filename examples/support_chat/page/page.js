// Joins the chat to the page: the browser's own tool, the composer, and drawing each change.

import { Chat, newId } from "./chat.js";
import { contentOf, orderCard, question, reply } from "./view.js";

const MOST_FILE_BYTES = 5_000_000; // as base64, it stays under the server's limit on a request
const byId = (id) => document.getElementById(id);

const orders = await (await fetch("orders")).json();
let shownOrder = null;
let attachment = null;
let editedId;

const showOrder = {
  description: "Highlight one of the customer's orders on their page.",
  parameters: { type: "object", properties: { number: { type: "integer" } }, required: ["number"] },
  run({ number }) {
    if (!orders.some((order) => order.number === number)) {
      throw new Error(`The page has no order ${number}.`);
    }
    shownOrder = number;
    return `Order ${number} is highlighted.`;
  },
};

// The thread's id is kept in the address, which is how a reload finds the chat again.
const storedThread = new URLSearchParams(location.search).get("chat");
const chat = new Chat({
  api: "api",
  graph: "support",
  thread: storedThread ?? newId(),
  tools: { show_order: showOrder },
  onChange: draw,
});

function draw() {
  drawMessages();
  const returns = chat.state.returns ?? [];
  const cards = orders.map((order) =>
    orderCard(order, {
      isShown: order.number === shownOrder,
      isReturned: returns.includes(order.number),
    }),
  );
  byId("orders").replaceChildren(...cards);
  byId("messages").ariaBusy = chat.isRunning;
  byId("welcome").hidden = chat.isRunning || chat.messages.length > 0;
  byId("error").hidden = !chat.error;
  byId("error").textContent = chat.error;
  byId("editing").hidden = !editedId;
  byId("attachment").hidden = !attachment;
  byId("attachment").textContent = attachment?.metadata?.filename ?? "PDF";
  byId("send").hidden = chat.isRunning;
  byId("stop").hidden = !chat.isRunning;
  byId("stop").disabled = !chat.canStop;
}

// An element that looks as it did is kept, so that a token does not undo the reader's selection.
function drawMessages() {
  const list = byId("messages");
  const shown = chat.messages.filter(({ role }) => role === "user" || role === "assistant");
  shown.forEach((message, place) => {
    const [old, fresh] = [list.children[place], messageElement(message)];
    fresh.dataset.id = message.id;
    if (!old) list.append(fresh);
    else if (!old.isEqualNode(fresh)) old.replaceWith(fresh);
  });
  while (list.children.length > shown.length) list.lastChild.remove();
}

function messageElement(message) {
  // An element may outlive its message object, so its handlers look up the present one.
  const edit = () => compose(chat.messages.find(({ id }) => id === message.id));
  if (message.role === "user") return question(message, edit);
  const calls = (message.toolCalls ?? []).map((call) => {
    const approvalOf = () => chat.approvals.find(({ toolCallId }) => toolCallId === call.id);
    const decide = (approved) => chat.decide(approvalOf(), approved);
    return { call, result: chat.resultOf(call), approval: approvalOf(), decide };
  });
  return reply(message, calls);
}

// Puts a message into the composer. If it has an id, sending it is an edit.
function compose(message) {
  const { text, file } = contentOf(message);
  [byId("text").value, attachment, editedId] = [text, file, message.id];
  byId("text").focus();
  draw();
}

async function send() {
  const text = byId("text").value.trim();
  if (chat.isRunning || !(text || attachment)) return;
  const parts = text ? [{ type: "text", text }] : [];
  const message = { id: editedId, content: attachment ? [...parts, attachment] : text };
  compose({ content: "" });
  byId("scroller").scrollTop = 0;
  history.replaceState(null, "", `?${new URLSearchParams({ chat: chat.thread })}`);
  const wasTaken = await chat.send(message.content, message.id);
  if (!wasTaken) compose(message);
}

function attach(file) {
  if (file.type !== "application/pdf" || file.size > MOST_FILE_BYTES) {
    chat.error = "Choose a PDF of at most 5 MB.";
    return draw();
  }
  const reader = new FileReader();
  reader.onload = () => {
    const source = { type: "data", value: reader.result.split(",")[1], mimeType: file.type };
    attachment = { type: "document", source, metadata: { filename: file.name } };
    chat.error = "";
    draw();
  };
  reader.readAsDataURL(file);
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  send();
};
byId("text").onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    send();
  }
};
byId("stop").onclick = () => chat.stop();
byId("cancel-edit").onclick = () => compose({ content: "" });
byId("attach").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  if (target.files.length) attach(target.files[0]);
  target.value = "";
};
byId("attachment").onclick = () => {
  attachment = null;
  draw();
};
for (const suggestion of byId("welcome").querySelectorAll("button")) {
  suggestion.onclick = () => {
    byId("text").value = suggestion.textContent;
    send();
  };
}

draw();
if (storedThread) chat.load();
