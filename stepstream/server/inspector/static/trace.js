// Folds the parts of a thread's runs into what the panels show. It never touches the page, and a
// part costs the same however many came before it.

export const START = "__start__";
export const END = "__end__";

export const keyOf = (...names) => JSON.stringify(names);

const ENDINGS = { finish: "done", fail: "failed", interrupt: "asked", cancel: "cancelled" };

export class Trace {
  /** For the key of each node's path, its tasks in the latest root step that ran it. */
  nodes = new Map();
  /** The edges that were taken, by key. */
  edges = new Map();
  /** In the order of their starts. Times leave out the waits between runs. */
  tasks = [];
  /** Messages and custom parts. */
  output = [];
  parts = 0;
  /** The latest step of the root graph that a part came from. */
  rootStep = 0;

  #running = new Map();
  #messages = new Map();
  #hasTasks = false;
  #origin = null;
  #latest = 0;
  #outline;

  constructor(outline) {
    this.#outline = outline;
  }

  /** The nodes that a namespace leads through. */
  pathOf(namespace) {
    let outline = this.#outline;
    return namespace.map((label) => {
      const node = nodeOf(label, outline);
      outline = node?.subgraph;
      return node?.name ?? "";
    });
  }

  /** The end of the timeline, which moves on while tasks run. */
  now() {
    if (!this.#running.size) return this.#latest;
    return Math.max(this.#latest, Date.now() / 1000 - this.#origin);
  }

  beginRun(modes) {
    this.#hasTasks = modes.includes("tasks");
    this.#origin = null;
  }

  /** A run that is cancelled or killed does not report the end of what it had begun. */
  endRun() {
    for (const task of this.#running.values()) this.#endTask(task, "cancelled", this.#latest);
    for (const messages of this.#messages.values()) messages.at(-1).isOpen = false;
    this.#messages.clear();
  }

  take(part) {
    this.parts++;
    if (!part.namespace.length) this.rootStep = Math.max(this.rootStep, part.step);
    if (part.type === "messages") this.#takeChunk(part);
    else if (part.type === "custom") this.output.push({ ...this.#sender(part), data: part.data });
    else if (part.type === "tasks") this.#takeTaskEvent(part);
    else if (part.type === "debug") this.#takeDecision(part);
    else if (part.type === "updates" && !this.#hasTasks) this.#activity(part).last = "done";
  }

  #sender(part) {
    const origin = [...part.namespace, labelOf(part)].join(" › ");
    return { origin, attempt: part.attempt, rootStep: this.rootStep };
  }

  #takeChunk(part) {
    const { message_id, kind, text, call_id, tool } = part.data;
    const key = `${part.task}\n${message_id}`;
    const messages = this.#messages.get(key) ?? [];
    if (kind === "discard") {
      for (const message of messages) this.output.splice(this.output.lastIndexOf(message), 1);
      this.#messages.delete(key);
    } else if (kind === "end") {
      if (messages.length) messages.at(-1).isOpen = false;
    } else {
      if (!messages.at(-1)?.isOpen) {
        messages.push({ ...this.#sender(part), isOpen: true, pieces: [] });
        this.#messages.set(key, messages);
        this.output.push(messages.at(-1));
        this.#running.get(part.task)?.messages.push(messages.at(-1));
      }
      const { pieces } = messages.at(-1);
      // The arguments of several tool calls may arrive interleaved.
      const piece = call_id ? pieces.find((each) => each.callId === call_id) : pieces.at(-1);
      if (piece?.kind === kind) piece.text += text;
      else pieces.push({ kind, text, callId: call_id, tool });
    }
  }

  #takeTaskEvent(part) {
    const { event, error } = part.data;
    this.#origin ??= part.data.time - this.#latest;
    const time = part.data.time - this.#origin;
    this.#latest = Math.max(this.#latest, time);
    const task = this.#running.get(part.task);
    if (error) task?.errors.push(`${error.kind}: ${error.message}`);
    if (event === "start") {
      if (task) this.#endTask(task, "cancelled", time); // the server died, and runs it again
      this.#startTask(part, time);
    } else if (event === "retry") task?.retries.push(time);
    else if (task) this.#endTask(task, ENDINGS[event], time);
  }

  #startTask(part, start) {
    const activity = this.#activity(part);
    if (activity.rootStep !== this.rootStep) {
      Object.assign(activity, { rootStep: this.rootStep, total: 0, done: 0, last: "idle" });
      activity.rounds++;
    }
    // The plan counts tasks that have yet to start. Without it, they count as they come.
    activity.total = Math.max(activity.total, activity.planned, activity.done + ++activity.running);
    activity.planned = 0;
    const task = {
      id: part.task,
      label: labelOf(part),
      namespace: part.namespace,
      node: part.node,
      rootStep: this.rootStep,
      state: "running",
      start,
      activity,
      retries: [],
      errors: [],
      messages: [],
    };
    this.tasks.push(task);
    this.#running.set(task.id, task);
    this.#takeEdge(part.namespace, START, part.node, "edge");
  }

  #endTask(task, state, end) {
    const { activity } = task;
    Object.assign(task, { state, end });
    this.#running.delete(task.id);
    for (const message of task.messages) message.isOpen = false;
    activity.running--;
    if (activity.last !== "failed" || state === "done") activity.last = state;
    if (state !== "done") return;
    activity.done++;
    this.#takeEdge(task.namespace, task.node, END, "edge");
  }

  #takeDecision({ data: { event, detail }, namespace, node }) {
    if (event === "plan" && !namespace.length) {
      const names = detail.tasks.map((label) => nodeOf(label, this.#outline)?.name);
      for (const name of new Set(names)) this.#activity({ namespace, node: name }).planned = 0;
      for (const name of names) this.#activity({ namespace, node: name }).planned++;
    } else if (event === "route") {
      const kind = detail.by === "edge" ? "edge" : "choice";
      const targets = detail.to.length ? new Set(detail.to) : [END];
      for (const target of targets) this.#takeEdge(namespace, node, target, kind);
    } else if (event === "join") {
      for (const source of detail.arrived) this.#takeEdge(namespace, source, node, "join");
    }
  }

  #takeEdge(namespace, source, target, kind) {
    const path = this.pathOf(namespace);
    this.edges.set(keyOf(...path, source, target, kind), { path, source, target, kind });
  }

  #activity({ namespace, node }) {
    const key = keyOf(...this.pathOf(namespace), node);
    if (!this.nodes.has(key)) {
      this.nodes.set(key, { running: 0, done: 0, total: 0, planned: 0, rounds: 0, last: "idle" });
    }
    return this.nodes.get(key);
  }
}

/** "shout:3" for the task "2:child/1:shout:3". A key may itself hold any character. */
function labelOf({ task, step, node }) {
  const start = task?.lastIndexOf(`${step}:${node}`) ?? -1;
  return start < 0 ? node : task.slice(start + `${step}:`.length);
}

/** The node of "child", "child:3" or "child#2". A name may itself hold those marks. */
function nodeOf(label, outline) {
  const fits = ({ name }) => label.startsWith(name) && ":#".includes(label.charAt(name.length));
  return outline?.nodes.filter(fits).sort((a, b) => b.name.length - a.name.length)[0];
}
