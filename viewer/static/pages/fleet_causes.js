// The fleet page's clusters, the form that marks one, and the notice of those that came back.

import { fill, h, pill, problem } from "../parts/dom.js";
import { UNKNOWN, count, dotted, moment } from "../parts/format.js";
import { address, ask, empty, panel, toast } from "./site.js";

const TRENDS = { new: "bad", rising: "warn", falling: "good", gone: "faint" };
const STATES = { returned: ["came back", "bad"], fixed: ["fixed", "good"], ignored: ["ignored", "faint"] };
const IN_NOTICE = 3;

export function statePill({ state }) {
  return state in STATES && pill(...STATES[state]);
}

/** A cause's name, or else its signature. */
export function called({ name, signature }) {
  return name ? h("b.called", name) : h("span.signature", signature ?? UNKNOWN);
}

/** The first items, and the others behind a line that counts them. They are drawn when it opens. */
export function folded(items, shown, summary, draw) {
  const rest = items.slice(shown), place = h("div");
  const ontoggle = () => place.hasChildNodes() || fill(place, rest.map(draw));
  return [items.slice(0, shown).map(draw), rest.length > 0 && h("details.rest", { ontoggle }, summary(rest), place)];
}

export function returnedNotice(returned) {
  const line = (each) =>
    h(
      "a.comeback",
      { href: address("runs", { cluster: each.cluster, where: sinceFix(each) }) },
      called(each),
      h("span.facts", dotted(each.service, story(each))),
    );
  const more = (rest) => h("summary.foot", `${count(rest.length)} more`);
  const title = `${count(returned.length, "fixed cause")} came back`;
  return returned.length > 0 && panel(title, null, folded(returned, IN_NOTICE, more, line));
}

/** `page` has the period's `since`, the address `showAll`, `versionsOf(service)` and `refresh()`. */
export function clusterList({ count: all, runs, clusters, ignored }, page) {
  if (!all) return empty(`No run has failed${page.since ? " in this period" : ""}`, "Failures gather here by cause.");
  const row = (each) => clusterRow(each, page);
  const heeded = all - ignored.length, unshown = runs - runsIn(clusters) - runsIn(ignored);
  const showAll = h("a", { href: page.showAll }, `Show all ${count(heeded)}`);
  const apart = (rest) => h("summary.foot", `${count(rest.length, "ignored cause")}, ${count(runsIn(rest), "run")}`);
  return [
    clusters.map(row),
    heeded > clusters.length && h("p.foot", showAll, ` · the others have ${count(unshown, "run")}`),
    folded(ignored, 0, apart, row),
  ];
}

function runsIn(clusters) {
  return clusters.reduce((sum, each) => sum + each.runs, 0);
}

function story({ state, fixed_in: fix, fix_has_run: hasRun, returned_in: versions, returned_runs: runs }) {
  if (state === "fixed") return `in ${fix}${hasRun ? "" : ", which has not run yet"}`;
  if (state !== "returned") return null;
  const place = versions.length > 1 ? `${versions.length} versions from ${versions[0]} on` : versions[0];
  return `marked as fixed in ${fix}, seen again in ${count(runs, "run")} of ${place}`;
}

/** SQL for the runs of a return. A list refuses control characters, so those are spelled out. */
function sinceFix({ returned_in: versions }) {
  const spelled = (mark) => `' || chr(${mark.codePointAt(0)}) || '`;
  const literal = (text) => `'${text.replaceAll("'", "''").replace(/(?! )[\p{C}\p{Z}]/gu, spelled)}'`;
  return `version IN (${versions.map(literal).join(", ")})`;
}

function clusterRow(each, page) {
  const form = h("div.marking", { hidden: true });
  const toggle = () => {
    form.hidden = !form.hidden;
    button.setAttribute("aria-expanded", !form.hidden);
    if (!form.hidden) fill(form, markForm(each, page)).querySelector("input").focus();
  };
  const label = `Mark ${each.name ?? each.signature ?? each.cluster}`;
  const button = h("button.quiet", { onclick: toggle, "aria-expanded": "false", "aria-label": label }, "Mark");
  form.addEventListener("keydown", ({ key }) => key === "Escape" && (toggle(), button.focus()));
  const seen = each.last_seen && `last seen ${moment(each.last_seen, 16)}`;
  // Beside the runs from before its fix, a cause that came back would be called falling.
  const trend = each.trend && each.state !== "returned" && pill(each.trend, TRENDS[each.trend]);
  const link = h(
    "a.cluster",
    { href: address("runs", { cluster: each.cluster, since: page.since }) },
    called(each),
    each.name && h("span.signature", each.signature),
    h("strong", count(each.runs)),
    h("span.facts", trend, dotted(each.service, seen)),
    story(each) && h("span.facts", statePill(each), story(each)),
  );
  return h("div.markable", { "data-cluster": each.cluster }, link, button, form);
}

function markForm({ cluster, name, service, state, fixed_in: fix }, page) {
  const fault = h("div", { hidden: true });
  const send = (mark, said) => async (event) => {
    event.preventDefault();
    const body = JSON.stringify({ cluster, ...mark() });
    try {
      await ask("cause", {}, { method: "POST", headers: { "Content-Type": "application/json" }, body });
      await page.refresh();
    } catch (error) {
      fill(fault, problem(error)).hidden = false;
      return;
    }
    toast(said);
    (document.querySelector(`[data-cluster="${cluster}"] > button`) ?? document.querySelector("summary.foot"))?.focus();
  };
  const field = (label, more) => h("input", { "aria-label": label, placeholder: label, autocomplete: "off", ...more });
  const named = field("Name", { value: name, maxlength: 120 });
  const version = field("Version with the fix", { value: fix, required: true, list: `versions-${cluster}` });
  const known = page.versionsOf(service).map((each) => each.version).filter(Boolean).reverse();
  const setState = (text, to, said) => h("button", { onclick: send(() => ({ state: to }), said) }, text);
  return [
    h("form", { onsubmit: send(() => ({ name: named.value }), "Name saved") }, named, h("button", "Save name")),
    h(
      "form",
      { onsubmit: send(() => ({ fixed_in: version.value.trim() }), "Marked as fixed") },
      version,
      h("datalist", { id: `versions-${cluster}` }, known.map((value) => h("option", { value }))),
      h("button", "Mark as fixed"),
    ),
    h(
      "div.ways",
      state !== "ignored" && setState("Ignore", "ignored", "Ignored; its runs still count as failed"),
      state !== "open" && setState("Reopen", "open", "Reopened"),
      h("code", { title: "The cluster's id, for runreel cause" }, cluster),
    ),
    fault,
  ];
}
