// A small AG-UI client, with no build step. A larger app would use @ag-ui/client in its place.
//
// The thread on the server is the record. So each request has only what is new, and the server
// answers with a snapshot of the conversation whenever this side lacks some of it.

export class Chat {
  messages = [];
  state = {};
  approvals = [];
  error = "";
  isRunning = false;
  #run = null;

  // `tools` has, by name, each tool that runs in the browser: {description, parameters, run}.
  constructor({ api, graph, thread, tools, onChange }) {
    Object.assign(this, { api, graph, thread, tools, onChange });
  }

  // Shows a stored thread, and joins its run if one is under way.
  load() {
    return this.#exchange({ messages: [] });
  }

  // With the id of an earlier message, this is an edit, and the thread goes back to that message.
  async send(content, id = newId()) {
    const place = this.messages.findIndex((message) => message.id === id);
    const [before, message] = [this.messages, { id, role: "user", content }];
    this.messages = [...before.slice(0, place < 0 ? undefined : place), message];
    const wasTaken = await this.#exchange({ messages: [message] });
    if (!wasTaken) {
      this.messages = before;
      this.onChange();
    }
    return wasTaken;
  }

  decide(approval, approved) {
    const resume = [{ interruptId: approval.id, status: "resolved", payload: approved }];
    return this.#exchange({ messages: [], resume });
  }

  // Closing the stream would not do: a run outlives its request, so that a reload can join it.
  async stop() {
    try {
      if (this.#run) await fetch(`${this.api}/runs/${this.#run}/cancel`, { method: "POST" });
    } catch (error) {
      this.error = error.message;
      this.onChange();
    }
  }

  get canStop() {
    return this.#run !== null;
  }

  resultOf(call) {
    return this.messages.find((message) => message.toolCallId === call.id);
  }

  // One request, and then one more for each round of calls to the browser's tools.
  // It gives whether the server took the first.
  async #exchange(request) {
    const asked = this.approvals;
    Object.assign(this, { isRunning: true, error: "", approvals: [] });
    this.onChange();
    let wasTaken = false;
    try {
      while (request) {
        const response = await this.#post(request);
        wasTaken = true;
        const { type, pendingToolCallIds = [], interrupts = [] } = await this.#read(response);
        const results = await Promise.all(pendingToolCallIds.map((id) => this.#callTool(id)));
        this.approvals = interrupts;
        request = results.length ? { messages: results } : null;
        // What a stopped run had said is stored as it ends, so that is fetched afterwards.
        if (type === "cancelled" && this.canStop) request = { messages: [] };
      }
    } catch (error) {
      this.error = error.message;
      if (!wasTaken) this.approvals = asked;
    }
    this.isRunning = false;
    this.#run = null;
    this.onChange();
    return wasTaken;
  }

  async #post(request) {
    const tools = Object.entries(this.tools).map(([name, { description, parameters }]) => ({
      name,
      description,
      parameters,
    }));
    const response = await fetch(`${this.api}/graphs/${this.graph}/ag-ui`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ threadId: this.thread, runId: newId(), tools, ...request }),
    });
    if (response.ok) return response;
    const body = await response.json().catch(() => ({}));
    throw new Error(body.message ?? `The server answered ${response.status}.`);
  }

  // Applies a run's events, and gives its outcome.
  async #read(response) {
    let outcome;
    for await (const event of eventsOf(response)) {
      if (event.type === "RUN_ERROR") throw new Error(event.message);
      if (event.type === "RUN_FINISHED") outcome = event.outcome ?? {};
      this.#apply(event);
      this.onChange();
    }
    if (!outcome) throw new Error("The connection was lost. Reload the page to go on.");
    return outcome;
  }

  #apply(event) {
    switch (event.type) {
      case "RUN_STARTED":
        this.#run = event.metadata?.run ?? null;
        break;
      case "MESSAGES_SNAPSHOT":
        this.messages = event.messages;
        break;
      case "TEXT_MESSAGE_CONTENT":
        this.#reply(event.messageId).content += event.delta;
        break;
      case "TOOL_CALL_START":
        this.#reply(event.parentMessageId).toolCalls.push({
          id: event.toolCallId,
          function: { name: event.toolCallName, arguments: "" },
        });
        break;
      case "TOOL_CALL_ARGS":
        this.#call(event.toolCallId).function.arguments += event.delta;
        break;
      case "TOOL_CALL_RESULT": {
        const { messageId: id, toolCallId, content } = event;
        this.messages.push({ id, role: "tool", toolCallId, content });
        break;
      }
      case "STATE_SNAPSHOT":
        this.state = event.snapshot;
        break;
      case "STATE_DELTA":
        for (const change of event.delta) patch(this.state, change);
        break;
    }
  }

  #reply(id) {
    let message = this.messages.find((each) => each.id === id);
    if (!message) this.messages.push((message = { id, role: "assistant" }));
    message.content ??= "";
    message.toolCalls ??= [];
    return message;
  }

  #call(id) {
    return this.messages.flatMap((each) => each.toolCalls ?? []).findLast((call) => call.id === id);
  }

  // A tool's error is a result too, which the model gets to read.
  async #callTool(toolCallId) {
    const { name, arguments: json } = this.#call(toolCallId).function;
    const result = { id: newId(), role: "tool", toolCallId };
    try {
      return { ...result, content: await this.tools[name].run(JSON.parse(json)) };
    } catch (error) {
      return { ...result, content: error.message, error: error.message };
    }
  }
}

export function newId() {
  return crypto.randomUUID();
}

// The server's JSON Patches set a field, or append to a field that is a list.
function patch(state, { path, value }) {
  const [, field, end] = path.split("/");
  if (end === "-") state[field].push(value);
  else state[field] = value;
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
    }
  }
}
