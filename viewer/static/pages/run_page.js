// One run on the site: with its relatives, its place in a cohort, and labelling.

import { h, later } from "../parts/dom.js";
import { count, dotted, moment, short } from "../parts/format.js";
import { runView } from "../run/run.js";
import { address, ask, command, go, runLine, toast, verdictPill } from "./site.js";

const HINTS = [["g b", "label good or bad, then next"], ["n p", "next or previous run"], ["[ ]", "turn"], ["c", "compare"]];

export async function runPage(query) {
  const relatives = ask("relatives", { id: query.id });
  relatives.catch(() => {}); // it is reported in its place, unless the run is missing too
  const run = await ask("run", { id: query.id });
  const id = run.run_id, cohort = Object.fromEntries(new URLSearchParams(query.in ?? ""));
  const neighbours = relatives.catch(() => {}).then(() => ask("neighbours", { ...cohort, id }));
  neighbours.catch(() => {}); // it is reported when someone asks to move
  const source = {
    detail: (step) => ask("step", { id, step }),
    link: (other, step) => address("run", { id: other, step }),
  };

  // One move at a time: a key that is held or pressed twice must not label a run unseen.
  let moving = false;
  const move = (act) => async (event) => {
    if (moving || event.repeat) return;
    moving = true;
    await act().catch((error) => toast(error.message, "bad"));
    moving = false;
  };
  const leaveFor = (other, replace) => view.element.isConnected && go(address("run", { id: other, in: query.in }), replace);
  const toNeighbour = (side) => move(async () => {
    const other = (await neighbours)[side];
    other ? leaveFor(other) : toast(`This is the ${side === "next" ? "last" : "first"} run of the list`);
  });
  const toTurn = (by) => move(async () => {
    const { turns } = await relatives, at = turns.findIndex((turn) => turn.run_id === id);
    if (at >= 0 && turns[at + by]) leaveFor(turns[at + by].run_id);
  });
  const label = (success) => move(async () => {
    const body = JSON.stringify({ id, success });
    await ask("label", {}, { method: "POST", headers: { "Content-Type": "application/json" }, body });
    const { next } = await neighbours.catch(() => ({}));
    toast(`Labelled ${short(id)} ${success ? "good" : "bad"}${next ? "" : ". It is the last run of the list"}`);
    leaveFor(next ?? id, !next);
  });

  const compare = address("compare", { a: run.forked_from ?? id, b: run.forked_from && id });
  const judge = (name, success) =>
    h("button", { onclick: label(success), "aria-pressed": `${run.labels.success === `${success}`}`, "data-tone": success ? "good" : "bad" }, name);
  const actions = h(
    "div.actions",
    h("a.button", { href: compare }, "Compare", h("span", `\u00a0with ${run.forked_from ? "its origin" : "a good run"}`)),
    h("div.joined", { title: "Label this run, and go to the next" }, judge("Good", true), judge("Bad", false)),
    h(
      "div.joined",
      h("button", { onclick: toNeighbour("previous"), "aria-label": "Previous run" }, "←"),
      h("a.button", { href: address("runs", cohort) }, "List"),
      h("button", { onclick: toNeighbour("next"), "aria-label": "Next run" }, "→"),
    ),
  );
  let settling;
  const onSelect = (step) => {
    clearTimeout(settling); // browsers limit how often the address may change
    const before = location.href;
    settling = setTimeout(() => location.href === before && history.replaceState(null, "", address("run", { ...query, id, step })), 200);
  };
  const aside = later(relatives, (found) => related(run, found), "div.related");
  const view = runView(run, source, { actions, aside, hints: HINTS, onSelect });
  const keys = new Map([
    ...view.keys,
    ["g", label(true)], ["b", label(false)],
    ["n", toNeighbour("next")], ["p", toNeighbour("previous")],
    ["]", toTurn(1)], ["[", toTurn(-1)],
    ["c", () => go(compare)],
  ]);
  const shown = () => {
    view.open(parseInt(query.step));
    view.element.querySelector(".conversation").focus({ preventScroll: true });
  };
  return { title: dotted(run.service, short(id)), element: view.element, keys, shown };
}

function related(run, { turns, children, forks, replays, more }) {
  const id = run.run_id;
  const open = (other) => runLine(other, address("run", { id: other.run_id }), other.run_id === id);
  const section = (title, lines, filter) => lines.length > 0 && [
    h("h2", title, h("a.facts", { href: filter && address("runs", filter) }, count(lines.length), more && filter && " and more")),
    lines,
  ];
  const replay = (each) =>
    h("a.line", { href: address("compare", { a: id, replay: each.replay_id }) }, verdictPill(each.verdict), h("span", each.agent, (each.rebuilt || each.assumed?.length > 0) && " (not exact)"), h("code", moment(each.replayed_at, 16)));
  const { service, signature } = run;
  return [
    section("Turns of this conversation", turns.length > 1 ? turns.map(open) : [], { conversation_id: run.conversation_id }),
    section("Sub-agents", children.map(open), { parent_run_id: id }),
    section("Forks", forks.map((fork) => runLine(fork, address("compare", { a: id, b: fork.run_id })))),
    section("Replays", replays.map(replay)),
    signature && [h("h2", "Cause"), h("a.line", { href: address("runs", { service, signature, outcome: "failed" }) }, h("span", "All runs that failed this way →"))],
    // An id from elsewhere may hold anything, and must not reach a shell.
    !run.unreplayable && /^\w[\w-]*$/.test(id) && [h("h2", "Replay it"), command(`runreel replay ${id} --agent MODULE:FUNCTION`)],
  ];
}
