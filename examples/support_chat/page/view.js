// Builds the elements of the page. Text only ever becomes text nodes, so nothing that a customer, a
// model or a tool writes can turn into markup.

const TOOL_TITLES = new Map([
  ["look_up_order", "Look up order"],
  ["show_order", "Show order"],
  ["start_return", "Return order"],
]);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// A user's message is text, or a list of parts if it has a file.
export function contentOf({ content }) {
  if (typeof content === "string") return { text: content, file: null };
  return {
    text: content.find((part) => part.type === "text")?.text ?? "",
    file: content.find((part) => part.type === "document") ?? null,
  };
}

export function question(message, onEdit) {
  const { text, file } = contentOf(message);
  return element(
    "li",
    { className: "user" },
    file && element("span", { className: "file" }, file.metadata?.filename ?? "PDF"),
    text && element("p", {}, text),
    element("button", { className: "link edit", onclick: onEdit }, "Edit"),
  );
}

// Each of `calls` has the `call`, its `result` or `approval` if it has one, and `decide`.
export function reply(message, calls) {
  const isStopped = message.metadata?.finishReason === "incomplete";
  return element(
    "li",
    { className: "assistant" },
    message.content && element("p", {}, message.content),
    ...calls.map((each) => (each.approval ? approvalCard(each) : toolChip(each))),
    isStopped && element("span", { className: "stopped" }, "Stopped"),
  );
}

function titleOf({ function: { name, arguments: json } }) {
  let number = "";
  try {
    number = JSON.parse(json).number ?? "";
  } catch {
    // The arguments are still arriving.
  }
  return `${TOOL_TITLES.get(name) ?? name} ${number}`;
}

function toolChip({ call, result }) {
  const status = !result ? "waiting" : result.error ? "failed" : "done";
  const properties = { className: `tool ${status}`, title: result?.content ?? "" };
  return element("span", properties, titleOf(call));
}

function approvalCard({ call, decide }) {
  return element(
    "div",
    { className: "approval" },
    element("strong", {}, `${titleOf(call)}?`),
    element("span", {}, "Nothing happens until you confirm."),
    element("button", { className: "primary", onclick: () => decide(true) }, "Confirm"),
    element("button", { onclick: () => decide(false) }, "Decline"),
  );
}

export function orderCard(order, { isShown, isReturned }) {
  const status = isReturned ? "Returning" : order.is_delivered ? "Delivered" : "On its way";
  return element(
    "li",
    { id: `order-${order.number}`, className: isShown ? "shown" : "" },
    element("small", {}, `Order ${order.number}`),
    element("span", { className: isReturned ? "badge returning" : "badge" }, status),
    element("strong", {}, order.item),
    element("span", {}, order.price),
  );
}
