// One run on the site: with its relatives, its place in a cohort, and labelling.

import { h, later } from "../parts/dom.js";
import { count, dotted, moment, short } from "../parts/format.js";
import { replaySection } from "../run/replaying.js";
import { runView } from "../run/run.js";
import { address, ask, command, go, runLine, toast } from "./site.js";
import { replayPill } from "./verdicts.js";

const HINTS = [
  ["g b", "label good or bad, then next"], ["n p", "next or previous run"], ["[ ]", "turn"], ["c", "compare"],
];
const STEPS_AT_ONCE = 100; // as many as the server gives
const FORK_OUTCOMES = { true: ["succeeded", "good"], false: ["failed", "bad"], null: ["undecided", "warn"] };

/** `query.in` is the list's filter, and `query.from` the run at which the list was left for this relative of it. */
export async function runPage(query) {
  const relatives = ask("relatives", { id: query.id });
  relatives.catch(() => {}); // it is reported in its place, unless the run is missing too
  const run = await ask("run", { id: query.id });
  const id = run.run_id, cohort = Object.fromEntries(new URLSearchParams(query.in ?? ""));
  const place = query.from ?? id, trail = trailOf(query.in);
  const neighbours = relatives.catch(() => {}).then(() => ask("neighbours", { ...cohort, id: place }));
  neighbours.catch(() => {}); // it is reported when someone asks to move
  const beside = async (side) => trail.beside(place, side) ?? (await neighbours)[side];
  const source = {
    id,
    detail: (step) => ask("step", { id, step }),
    parts: partsOf(id),
    ends: () => ask("ends", { id }),
    successfulAnswer: () => ask("successful_answer", { id }),
    link: (other, step) => address("run", { id: other, step, in: query.in, from: other !== place && place }),
    compare: (other) => address("compare", { a: id, b: other }),
  };

  // One move at a time: a key that is held or pressed twice must not label a run unseen.
  let moving = false;
  const move = (act) => async (event) => {
    if (moving || event.repeat) return;
    moving = true;
    await act().catch((error) => toast(error.message, "bad"));
    moving = false;
  };
  const leaveFor = (href, replace) => view.element.isConnected && go(href, replace);
  const along = (side, other) => {
    trail.keep(place, side, other);
    leaveFor(address("run", { id: other, in: query.in }));
  };
  const toNeighbour = (side) => move(async () => {
    const other = await beside(side);
    other ? along(side, other) : toast(`This is the ${side === "next" ? "last" : "first"} run of the list`);
  });
  const toTurn = (by) => move(async () => {
    const { turns } = await relatives, at = turns.findIndex((turn) => turn.run_id === id);
    if (at >= 0 && turns[at + by]) leaveFor(source.link(turns[at + by].run_id));
  });
  const label = (success) => move(async () => {
    const body = JSON.stringify({ id, success });
    await ask("label", {}, { method: "POST", headers: { "Content-Type": "application/json" }, body });
    const next = await beside("next").catch(() => null);
    toast(`Labelled ${short(id)} ${success ? "good" : "bad"}${next ? "" : ". It is the last run of the list"}`);
    next ? along("next", next) : leaveFor(source.link(id), true);
  });

  const compare = address("compare", { a: run.forked_from ?? id, b: run.forked_from && id });
  const judge = (name, success) => {
    const isGiven = run.labels.success === `${success}` && !run.labels["success.judged_by"];
    const marks = { onclick: label(success), "aria-pressed": `${isGiven}`, "data-tone": success ? "good" : "bad" };
    return h("button", marks, name);
  };
  const partner = run.forked_from ? "its origin" : "a good run";
  const actions = h(
    "div.actions",
    h("a.button", { href: compare }, "Compare", h("span", `\u00a0with ${partner}`)),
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
    const after = address("run", { ...query, id, step });
    settling = setTimeout(() => location.href === before && history.replaceState(history.state, "", after), 200);
  };
  const aside = later(relatives, (found) => related(run, found, source.link), "div.related");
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
    view.focus();
  };
  return { title: dotted(run.service, short(id)), element: view.element, keys, shown };
}

/** A long run's background steps come without their parts, which are fetched for many steps at once. */
function partsOf(id) {
  const asked = new Map();
  return async (number) => {
    const at = (number - 1) % STEPS_AT_ONCE, first = number - at;
    if (!asked.has(first)) asked.set(first, ask("parts", { id, first }));
    const found = await asked.get(first).catch((error) => (asked.delete(first), Promise.reject(error)));
    return found.parts[at];
  };
}

/**
 * A label takes a run out of a list such as "Not labelled", so the server no longer finds it beside its neighbours.
 * Each move through a list is therefore remembered, for as long as the tab lives.
 */
function trailOf(list) {
  const key = (side, id) => JSON.stringify(["trail", list ?? "", side, id]);
  return {
    beside: (id, side) => sessionStorage.getItem(key(side, id)),
    keep(id, side, other) {
      try {
        sessionStorage.setItem(key(side, id), other);
        sessionStorage.setItem(key(side === "next" ? "previous" : "next", other), id);
      } catch {
        toast("The browser's storage is full, so going back will skip the runs that you label", "bad");
      }
    },
  };
}

function related(run, { turns, children, forks, replays, replay_count: replayCount, more }, link) {
  const id = run.run_id;
  const open = (other) => runLine(other, link(other.run_id), other.run_id === id);
  const section = (title, lines, filter, told = [count(lines.length), more && " and more"]) =>
    lines.length > 0 && [h("h2", title, h("a.facts", { href: filter && address("runs", filter) }, told)), lines];
  const searched = new Map(run.why?.fork_runs.map((each) => [each.fork_run_id, each]));
  const fork = (each) => {
    const href = address("compare", { a: id, b: each.run_id }), tried = searched.get(each.run_id);
    if (!tried) return runLine(each, href);
    // Its own row does not know what the search's check said of it.
    const [word, tone] = FORK_OUTCOMES[tried.succeeded], text = `From step ${tried.from_step}: ${word}`;
    return h("a.line", { href }, h("i.dot", { "data-tone": tone }), h("span", text), h("code", short(each.run_id)));
  };
  const replay = (each) => h(
    "a.line",
    { href: address("compare", { a: id, replay: each.replay_id, b: each.fork_run_id }) },
    replayPill(each),
    h("span", each.agent, (each.rebuilt || each.assumed?.length > 0) && " (not exact)"),
    h("code", moment(each.replayed_at, 16)),
  );
  const isAll = replayCount === replays.length;
  const replaysTold = isAll ? count(replayCount) : `the latest ${replays.length} of ${count(replayCount)}`;
  const { service, signature, conversation_id } = run;
  const alike = address("runs", { service, signature, outcome: "failed" });
  return [
    section("Turns of this conversation", turns.length > 1 ? turns.map(open) : [], { conversation_id }),
    section("Sub-agents", children.map(open), { parent_run_id: id }),
    signature && [h("h2", "Cause"), h("a.line", { href: alike }, h("span", "All runs that failed this way →"))],
    replaySection(run, command),
    section("Replays", replays.map(replay), null, replaysTold),
    !isAll && h("p.note", "The table ", h("code", "replays"), " has them all."),
    section("Forks", forks.map(fork), { forked_from: id }),
  ];
}
