// node run.mjs SERVER_URL OWN_APP_URL: prints each scenario's failure, or null, by its name.

import "./ag_ui.mjs";
import "./ai_sdk.mjs";
import "./copilotkit.mjs";
import { scenarios } from "./scenarios.mjs";

// The AG-UI client only warns of events that it has to skip or repair.
let warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};

const failures = {};
for (const [name, body] of scenarios) {
  warnings = [];
  const late = new Promise((_, reject) => setTimeout(reject, 30_000, new Error("It never ended.")));
  try {
    await Promise.race([body(), late]);
    failures[name] = warnings.join("\n") || null;
  } catch (error) {
    failures[name] = error.stack;
  }
}
process.stdout.write(JSON.stringify(failures), () => process.exit());
