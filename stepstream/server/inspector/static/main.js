// Joins the pieces. The address picks a session, parts change it, and the panels paint it, at most
// once a frame however fast the parts come.

import { bindActions, report } from "./actions.js";
import { readAddress } from "./address.js";
import { get } from "./api.js";
import { Controls } from "./controls.js";
import { byId, paced } from "./dom.js";
import { GraphPanel } from "./graph.js";
import { OutputPanel } from "./output.js";
import { PromptsPanel } from "./prompts.js";
import { Session } from "./session.js";
import { StatePanel } from "./state.js";
import { setUpTheme } from "./theme.js";
import { ThreadList } from "./threads.js";
import { TimelinePanel } from "./timeline.js";
import { takeTokenFromAddress } from "./token.js";

const LIST_MS = 3000;
const GROW_MS = 100;

function start(graphs) {
  let session, listedStatus;
  const repaint = paced(paint);
  const actions = bindActions(() => session, repaint);
  const threads = new ThreadList(graphs);
  const list = () => threads.refresh(session).catch(report);
  const panels = [
    new Controls(graphs, actions),
    new GraphPanel(),
    new PromptsPanel(actions),
    new OutputPanel(repaint),
    new StatePanel(actions),
    new TimelinePanel(actions, repaint),
  ];

  function paint() {
    for (const panel of panels) panel.paint(session);
    if (session.status !== listedStatus) list();
    listedStatus = session.status;
  }

  function open() {
    takeTokenFromAddress();
    const { graph, thread } = readAddress();
    session?.close();
    session = new Session(graphs.find(({ name }) => name === graph) ?? graphs[0], thread, repaint);
    session.watch().catch(report);
    byId("problem").hidden = true;
    list();
    repaint();
  }

  addEventListener("hashchange", open);
  setInterval(() => document.hidden || list(), LIST_MS);
  setInterval(() => session.run && repaint(), GROW_MS); // bars grow even when no part comes
  open();
}

setUpTheme();
takeTokenFromAddress();
byId("dismiss").addEventListener("click", () => (byId("problem").hidden = true));
get("inspector/graphs").then(({ graphs }) => start(graphs), report);
