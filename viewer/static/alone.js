// Draws the run that the HTML file holds, and its sub-agents.

import { fill, h, onKeys, visible } from "./parts/dom.js";
import { gist, outcome, short } from "./parts/format.js";
import { replaySection } from "./run/replaying.js";
import { inPython } from "./run/conversation.js";
import { runView } from "./run/run.js";

const recorded = JSON.parse(document.getElementById("recorded").textContent);
const entries = [recorded, ...recorded.sub_agents];
const isFramed = top !== self; // a notebook keeps its focus and its history
let view;

function linkTo(id, step) {
  const at = entries.findIndex((entry) => entry.run.run_id === id);
  return at < 0 ? null : `#${at}${step ? `-${step}` : ""}`;
}

function subAgents() {
  const line = ({ run }) => h(
    "a.line",
    { href: linkTo(run.run_id) },
    h("i.dot", { "data-tone": outcome(run)[1], title: outcome(run)[0] }),
    h("span", gist(run.input) || run.agent || "No input"),
    h("code", short(run.run_id)),
  );
  const lacking = recorded.left_out;
  if (!Object.hasOwn(recorded.run, "why")) { // it was drawn from its events alone
    const command = h("code", "runreel show ID --html");
    return h("p.note", command, " also has its sub-agents and the findings of ", h("code", "why"), ", if any.");
  }
  return recorded.sub_agents.length > 0 && [
    h("h2", "Sub-agents"),
    recorded.sub_agents.map(line),
    lacking.length > 0 && [
      h("p.note", `${lacking.length} more did not fit. `, h("code", "runreel show ID --html"), " gives each of them:"),
      h("pre", lacking.join("\n")),
    ],
  ];
}

function drawEntry() {
  const [at, step] = location.hash.slice(1).split("-").map((number) => parseInt(number));
  const { run, details } = entries[at] ?? recorded;
  const held = async (key) => {
    if (details[key]) return details[key];
    throw new Error(`This was left out, to keep the page small. ${inPython(run.run_id, key)}`);
  };
  const source = {
    id: run.run_id,
    detail: held,
    ends: () => held("ends"),
    successfulAnswer: async () => run.why,
    link: linkTo,
  };
  const aside = h("div.related", replaySection(run, (text) => h("pre", text)), subAgents());
  const actions = run !== recorded.run && h("a.button.back", { href: "#0" }, "← The main run");
  view = runView(run, source, { aside, actions });
  document.title = visible(`Run ${run.run_id}`);
  fill(document.querySelector("main"), view.element).scrollTop = 0;
  view.open(step);
  if (!isFramed) view.focus();
}

addEventListener("hashchange", drawEntry);
addEventListener("keydown", (event) => event.target === document.body && event.key !== "Tab" && view.focus());
onKeys(() => view.keys);
drawEntry();
