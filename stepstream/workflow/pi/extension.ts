/** Connects Pi's command, tools and events to stepstream. It decides nothing itself. */

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { call, HERE, type Reply } from "./stepstream.ts";

const TOOLS = JSON.parse(readFileSync(join(HERE, "tools.json"), "utf8"));
const VERBS = ["start", "status", "graph", "goto", "reset"];
const PATIENCE_MS = 30_000;

async function ask(
  ctx: ExtensionContext,
  request: Record<string, unknown>,
  signal = AbortSignal.timeout(PATIENCE_MS),
): Promise<Reply> {
  const id = ctx.sessionManager.getSessionId() || "default";
  const reply = await call(ctx.cwd, { id, ...request }, signal);
  if (!signal.aborted || signal.reason?.name === "TimeoutError") showBar(ctx, reply.bar);
  return reply;
}

function showBar(ctx: ExtensionContext, text: string): void {
  if (ctx.hasUI) ctx.ui.setStatus("workflow", text);
}

/** Installed globally, we also run in projects that have no workflow. Those need no Python. */
function hasWorkflows(ctx: ExtensionContext): boolean {
  return existsSync(join(ctx.cwd, ".pi", "workflows"));
}

export default function (pi: ExtensionAPI): void {
  pi.registerCommand("workflow", {
    description: "start [NAME], status, graph, goto NODE or reset",
    getArgumentCompletions: (typed) =>
      VERBS.filter((verb) => verb.startsWith(typed)).map((verb) => ({ value: verb, label: verb })),
    async handler(line, ctx) {
      const { ok, text } = await ask(ctx, { type: "command", line });
      if (ctx.hasUI) ctx.ui.notify(text, ok ? "info" : "error");
      else console.error(text);
    },
  });

  for (const { name, title, description, inputSchema } of TOOLS) {
    pi.registerTool({
      name,
      label: title,
      description,
      promptSnippet: description.split(/[.:] /)[0],
      parameters: inputSchema,
      // Pi checks all of a reply's calls before it runs any, unless one of them is sequential.
      // Then it checks each as its turn comes, so a call after a transition meets the new node.
      executionMode: "sequential",
      async execute(_id, input, signal, _onUpdate, ctx) {
        const unlimited = signal ?? new AbortController().signal;
        const reply = await ask(ctx, { type: "tool", name, input }, unlimited);
        const text = unlimited.aborted && !reply.ok ? `${name} was aborted.` : reply.text;
        return { content: [{ type: "text", text }], details: reply.details, isError: !reply.ok };
      },
    });
  }

  pi.on("session_start", async (_event, ctx) => {
    if (hasWorkflows(ctx)) await ask(ctx, { type: "prompt" });
    else showBar(ctx, "wf:off");
  });

  pi.on("before_agent_start", async (event, ctx) => {
    if (!hasWorkflows(ctx)) return;
    const { text } = await ask(ctx, { type: "prompt" });
    if (text) return { systemPrompt: `${event.systemPrompt}\n\n${text}` };
  });

  pi.on("tool_call", async (event, ctx) => {
    if (!hasWorkflows(ctx)) return;
    const reply = await ask(ctx, { type: "check", name: event.toolName, input: event.input });
    if (!reply.ok) return { block: true, reason: reply.text };
  });
}
