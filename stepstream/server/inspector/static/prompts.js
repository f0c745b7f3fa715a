// What stopped the thread: its open questions, each with a form, or the error of its last run.

import { byId, hint, html, setChildren } from "./dom.js";
import { form } from "./form.js";
import { plural } from "./format.js";
import { tree } from "./value.js";

const MOST_SHOWN = 20;

export class PromptsPanel {
  #cards = new Map();
  #actions;

  constructor(actions) {
    this.#actions = actions;
  }

  paint({ thread, standing, lastRun }) {
    byId("prompts").hidden = !standing;
    if (!standing) return; // the cards stay, with what was typed, while another is answered
    const { interrupts } = standing;
    const unshown = interrupts.length - MOST_SHOWN;
    const wanted = [
      lastRun?.error && [lastRun.run, () => failure(lastRun.error)],
      ...interrupts
        .slice(0, MOST_SHOWN)
        .map((each) => [thread + each.id, () => this.#question(each)]),
      unshown > 0 && [unshown, () => hint(`${plural(unshown, "more question")} after these`)],
    ].filter(Boolean);
    this.#cards = new Map(wanted.map(([key, make]) => [key, this.#cards.get(key) ?? make()]));
    setChildren(byId("prompts"), [...this.#cards.values()]);
  }

  #question({ id, key, value, schema, namespace, node }) {
    const fields = schema?.type === "boolean" ? null : form(schema, key);
    const onsubmit = (event) => {
      event.preventDefault();
      this.#actions.answer(id, () => (fields ? fields.read() : event.submitter.value === "yes"));
    };
    const buttons = fields
      ? [html("button", { class: "primary" }, "Answer")]
      : [html("button", { class: "primary", value: "yes" }, "Yes"), html("button", {}, "No")];
    return html(
      "form",
      { class: "prompt", "data-status": "waiting", onsubmit },
      html("h3", {}, `${[...namespace, node].join(" › ")} asks: ${key}`),
      value !== null && html("div", { class: "value" }, tree(value, 2)),
      fields?.element,
      html("div", { class: "buttons" }, buttons),
    );
  }
}

const failure = ({ kind, message, node }) =>
  html(
    "div",
    { class: "prompt", "data-status": "failed" },
    html("h3", {}, node ? `${kind} in ${node}` : kind),
    html("div", { class: "value" }, tree(message)),
  );
