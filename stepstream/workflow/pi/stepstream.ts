/** Puts a request to `stepstream workflow pi-call`, which holds every rule. */

import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const HERE = dirname(fileURLToPath(import.meta.url));

export interface Reply {
  ok: boolean;
  text: string;
  details: Record<string, unknown>;
  /** The status bar's text. */
  bar: string;
}

/** The stepstream that this file came with, so that no environment needs activating. */
function program(): string {
  const root = join(HERE, "../../..");
  const installed = root.endsWith("-packages") ? "../../../bin" : ".venv/bin";
  const beside = join(root, installed, "stepstream");
  return process.env.STEPSTREAM_BIN || (existsSync(beside) ? beside : "stepstream");
}

/** Never rejects. Anything but a well-formed reply is a refusal. */
export async function call(
  cwd: string,
  request: Record<string, unknown>,
  signal?: AbortSignal,
): Promise<Reply> {
  try {
    const reply = JSON.parse(await exchange(cwd, JSON.stringify(request), signal));
    if (typeof reply.ok !== "boolean") throw new Error("its reply makes no sense");
    return reply;
  } catch (error) {
    const text =
      `The workflow guard got no answer from ${program()}: ${(error as Error).message}\n` +
      "No tool may run without one. The user can put stepstream on PATH, or set STEPSTREAM_BIN " +
      "to it, and start Pi again.";
    return { ok: false, text, details: {}, bar: "wf:error" };
  }
}

function exchange(cwd: string, request: string, signal?: AbortSignal): Promise<string> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const child = spawn(program(), ["workflow", "pi-call"], { cwd });
    // On SIGTERM stepstream ends a node's process group before it exits, so we wait for "close".
    const stop = () => child.kill("SIGTERM");
    signal?.addEventListener("abort", stop);
    process.on("exit", stop);
    let output = "";
    let errors = "";
    child.stdout.setEncoding("utf8").on("data", (text) => (output += text));
    child.stderr.setEncoding("utf8").on("data", (text) => (errors += text));
    child.stdin.on("error", () => {}).end(request); // if it left early, "close" says why
    child.on("error", reject);
    child.on("close", (status, killedBy) => {
      signal?.removeEventListener("abort", stop);
      process.off("exit", stop);
      if (signal?.aborted) reject(signal.reason);
      else if (status === 0) resolve(output);
      else reject(new Error(errors.trim() || `it ended with ${killedBy ?? `status ${status}`}`));
    });
  });
}
