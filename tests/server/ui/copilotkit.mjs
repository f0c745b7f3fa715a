import { deepStrictEqual as equal, match } from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { CopilotKitCore } from "@copilotkit/core";
import { z } from "zod";
import { said, scenario, server, stored, until } from "./scenarios.mjs";

const parameters = z.object({ page: z.string() });

/** A page that has just loaded, with CopilotKit's `runtimeUrl` on our server. */
async function page(graph, threadId = randomUUID(), tools = []) {
  globalThis.window = { location: new URL(server) }; // the core connects only in a browser
  const core = new CopilotKitCore({ runtimeUrl: `${server}/copilotkit`, tools });
  delete globalThis.window;
  const errors = [];
  core.subscribe({ onError: ({ error }) => errors.push(error) });
  await until(() => core.getAgent(graph));
  const agent = Object.assign(core.getAgent(graph), { threadId });
  const checked = (request) => request.then(() => equal(errors, []));
  const say = (content) => {
    agent.addMessage({ id: randomUUID(), role: "user", content });
    return checked(core.runAgent({ agent }));
  };
  return { core, agent, say, connect: () => checked(core.connectAgent({ agent })) };
}

scenario("copilotkit: a reload shows the thread, with usage and finish reasons", async () => {
  const first = await page("chat");
  await first.connect();
  const ends = [];
  first.agent.subscribe({ onRunFinishedEvent: ({ event }) => void ends.push(event) });
  await first.say("long");
  const usage = { inputTokens: 9, outputTokens: 3, totalTokens: 12, cachedInputTokens: 4 };
  equal([ends[0].metadata.finishReason, ends[0].usage[0]], ["length", { ...usage, model: "m" }]);
  await first.say("prices");
  const second = await page("chat", first.agent.threadId);
  await second.connect();
  equal(said(second.agent.messages), said(await stored(first.agent.threadId)));
  equal(second.agent.messages[1].metadata, { finishReason: "length", usage });
});

scenario("copilotkit: a frontend tool and the page's context", async () => {
  const { core, agent, say } = await page("chat", undefined, [{ name: "open_page", parameters, handler: async ({ page }) => `Shown ${page}.` }]);
  await say("open");
  equal(said(await stored(agent.threadId)).slice(2), ["tool: Shown bill.", 'tool: {"price":4}', "assistant: Done."]);
  equal(said(agent.messages).sort(), said(await stored(agent.threadId)).sort());
  core.addContext({ description: "The page", value: "billing" });
  await say("where");
  match(agent.messages.at(-1).content, /billing/);
});

scenario("copilotkit: a tool with no follow-up is answered with the next message", async () => {
  const { agent, say } = await page("chat", undefined, [{ name: "open_page", parameters, followUp: false, handler: async () => "Shown." }]);
  await say("open");
  await say("next");
  equal(said(await stored(agent.threadId)).slice(2, 5), ["tool: Shown.", 'tool: {"price":4}', "user: next"]);
  equal(said(agent.messages).sort(), said(await stored(agent.threadId)).sort());
});

scenario("copilotkit: a reloaded page can approve, from a tool of its own", async () => {
  for (const graph of ["chat", "nested"]) {
    const first = await page(graph);
    await first.say("pay");
    const approval = { name: "pay", parameters, type: "human-in-the-loop", handler: async () => ({ approved: true }) };
    const { agent, connect } = await page(graph, first.agent.threadId, [approval]);
    await connect();
    await until(() => agent.messages.at(-1).content === "Done." && !agent.isRunning);
    equal(said(agent.messages).filter((text) => /Paid|approved/.test(text)), ["tool: Paid 5."]);
  }
});

scenario("copilotkit: Stop keeps the text, and a reload joins a run", async () => {
  const first = await page("chat");
  const run = first.say("slow");
  await until(() => first.agent.messages[1]?.content);
  const second = await page("chat", first.agent.threadId);
  const joined = second.connect();
  await until(() => second.agent.messages[1]?.content);
  first.core.stopAgent({ agent: first.agent });
  await Promise.all([run, joined]);
  const third = await page("chat", first.agent.threadId);
  await third.connect();
  for (const { agent } of [first, second, third]) equal(said(agent.messages), ["user: slow", "assistant: Once"]);
  equal(third.agent.messages[1].metadata.finishReason, "incomplete");
});
