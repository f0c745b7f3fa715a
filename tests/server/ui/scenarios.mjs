// What the scenarios of both clients share. A scenario passes if it throws nothing.

export const [server, ownApp] = process.argv.slice(2);
export const MARKUP = '<b>é</b>\n\ndata: [DONE]\n\r\n\u2028"</script>';
export const OPEN_PAGE = {
  name: "open_page",
  description: "Open a page.",
  parameters: { type: "object", properties: { page: { type: "string" } } },
};
export const scenarios = new Map();

export function scenario(name, body) {
  scenarios.set(name, body);
}

export async function thread(id) {
  return (await fetch(`${server}/threads/${encodeURIComponent(id)}`)).json();
}

export async function stored(id) {
  return (await thread(id)).state.messages;
}

export const said = (messages) => messages.map((m) => `${m.role}: ${m.content ?? ""}`);

/** Lets the model of a thread go on from where it waits. */
export async function release(name) {
  const body = JSON.stringify({ input: { name } });
  await fetch(`${server}/graphs/release/runs`, { method: "POST", body });
}

export async function until(condition) {
  while (!(await condition())) await new Promise((resolve) => setTimeout(resolve, 5));
}
