// When each step ran: one row a step, under a map of the lanes that ran side by side.

import { kindOf, toneOf } from "./conversation.js";
import { forkScore } from "./findings.js";
import { h } from "../parts/dom.js";
import { count, dotted, took } from "../parts/format.js";
import { windowed } from "../parts/windowed.js";

const ROW_HEIGHT = 26, MAPPED_LANES = 6, DEEPEST = 5;
const BY_NUMBER = new Intl.Collator("en", { numeric: true });
const SVG = "http://www.w3.org/2000/svg";

/** `shown` are the run's steps with their folds, and `tried` has the outcomes of forks by their step. */
export function timeline(run, shown, { flagsAt, tried }, select, source) {
  const axis = axisOf(run);
  const rows = [], rowOf = new Map(), depths = new Map();
  for (const step of shown) {
    const depth = step.parent ? (depths.get(step.parent) ?? 0) + 1 : 0;
    depths.set(step.number, depth);
    rowOf.set(step.number, rows.push({ step, depth }) - 1);
    for (const inner of step.inner ?? []) rows.push({ step: inner, depth: depth + 1, outer: step });
    const unlisted = (step.inner_count ?? 0) - (step.inner?.length ?? 0);
    if (unlisted > 0) {
      const name = `${count(unlisted, step.inner ? "more step" : "step")}, in the sub-agent's run`;
      rows.push({ step: { name, kind: "edge" }, depth: depth + 1, outer: step });
    }
  }
  const last = run.steps.length + 1;
  rowOf.set(last, rows.length);
  let current;
  const draw = (index) => {
    if (index === rows.length) return outcomeTick(run, flagsAt(last), index === current, () => select(last));
    const { step, depth, outer } = rows[index];
    const span = axis.timed || !outer ? axis.span(step) : null;
    const href = outer && source.link?.(outer.child, step.number);
    const isTroubled = step.error != null || step.troubles?.length > 0;
    const tone = (!outer && toneOf(flagsAt(step.number))) || (isTroubled && "warn");
    const forks = !outer && tried.get(step.number);
    const marks = {
      href,
      onclick: href ? null : () => select((outer ?? step).number),
      title: dotted(step.name, step.lane && `lane ${step.lane}`, forks && forkScore(forks)),
      style: { "--depth": Math.min(depth, DEEPEST) },
      "data-kind": kindOf(step),
      "data-tone": tone,
      "aria-current": index === current && "step",
    };
    const bar = span && h("i", { style: { left: `${span[0]}%`, width: `${span[1] - span[0]}%` } });
    return h(
      "a.tick",
      marks,
      h("span.number", outer ? "↳" : step.number),
      h("span.name", h("i.dot"), step.title ?? step.name),
      step.kind !== "edge" && [h("span.track", bar), h("span.took", took(step))],
      forks && h("span.fork-rate", rateBar(forks), tally(forks)),
    );
  };
  const scroller = h("div.ticks", !rows.length && h("p.absent", "This run has no steps."));
  const list = windowed(scroller, rows.length + 1, draw, ROW_HEIGHT, 20);
  const lanes = Map.groupBy(run.steps, (step) => step.lane);
  const note = axis.timed
    ? dotted(lanes.size > 1 && count(lanes.size, "lane"), took(axis))
    : rows.length > 0 && "in order; no times were recorded";
  const element = h(
    "section.timeline",
    { "data-forked": tried.size > 0 && "true" },
    tried.size > 0 && rateChart([...tried.values()], flagsAt, select),
    h("h2", "Timeline", h("span.facts", note)),
    lanes.size > 1 && laneMap([...lanes], axis, flagsAt, select),
    scroller,
  );
  const mark = (number) => {
    list.item(current)?.removeAttribute("aria-current");
    current = rowOf.get(number);
    if (current != null) list.reveal(current);
    list.item(current)?.setAttribute("aria-current", "step");
  };
  // What loads below it takes some of its height.
  new ResizeObserver(() => current != null && list.reveal(current)).observe(scroller);
  return { element, mark };
}

/** Counts, since the rate of one or two forks says little. */
function tally({ succeeded, failed }) {
  return succeeded + failed ? `${succeeded}/${succeeded + failed}` : "?";
}

function rateBar({ success_rate: rate }) {
  return h("span.fork-share", rate != null && h("i", { style: { "--rate": rate } }));
}

/** A column for each step that forks were made from. The fault is where they stop succeeding. */
function rateChart(tried, flagsAt, select) {
  const column = (forks) => {
    const { step } = forks, fault = flagsAt(step).find((flag) => flag.footnote);
    const title = `Step ${step}: ${forkScore(forks)}`;
    return h(
      "button",
      { title, "aria-label": title, "data-tone": fault && toneOf([fault]), onclick: () => select(step) },
      h("b", tally(forks)),
      rateBar(forks),
      h("span", step),
    );
  };
  const head = h("h2", "Forks that succeed", h("span.facts", "by the step they start from"));
  return [head, h("div.fork-rates", tried.map(column))];
}

function outcomeTick(run, flags, isCurrent, onclick) {
  const tone = run.failed ? "bad" : run.status === "incomplete" ? "warn" : toneOf(flags);
  const flag = flags.find((each) => each.severity !== "note");
  const usual = run.status === "incomplete" ? "Not ended" : "Outcome";
  const text = run.error ?? flag?.brief ?? flag?.evidence ?? usual;
  const marks = { onclick, "data-kind": "edge", "data-tone": tone, "aria-current": isCurrent && "step" };
  const name = text.length > 200 ? `${text.slice(0, 200)}…` : text;
  return h("a.tick", marks, h("span.number"), h("span.name", h("i.dot"), name));
}

/** `span` gives a step's two ends in percent, or null if only the others have times. */
function axisOf(run) {
  let started = run.started ?? Infinity, ended = run.ended ?? -Infinity;
  for (const step of run.steps) {
    started = Math.min(started, step.started ?? Infinity);
    ended = Math.max(ended, step.ended ?? step.started ?? -Infinity);
  }
  const timed = ended > started && run.steps.some((step) => step.started != null);
  const at = (time) => Math.min(Math.max((100 * (time - started)) / (ended - started), 0), 100);
  const span = (step) => {
    if (!timed) return [step.number - 1, step.number].map((n) => (100 * n) / run.steps.length);
    if (step.started == null) return null;
    return [at(step.started), at(Math.max(step.ended ?? step.started, step.started))];
  };
  return { started, ended, timed, span };
}

function laneMap(lanes, axis, flagsAt, select) {
  lanes.sort(([a], [b]) => BY_NUMBER.compare(a, b));
  if (lanes.length > MAPPED_LANES) {
    const rest = lanes.splice(MAPPED_LANES - 1);
    lanes.push([`+${count(rest.length)}`, rest.flatMap(([, steps]) => steps)]);
  }
  const drawn = lanes.map(([name, all]) => {
    const steps = all.filter(axis.span);
    const svg = document.createElementNS(SVG, "svg");
    svg.setAttribute("viewBox", "0 0 100 1");
    svg.setAttribute("preserveAspectRatio", "none");
    const failed = (step) => toneOf(flagsAt(step.number)) === "bad";
    const kinds = Map.groupBy(steps, (step) => (failed(step) ? "failed" : kindOf(step)));
    for (const [kind, own] of [...kinds].sort(([a], [b]) => (a === "failed") - (b === "failed"))) {
      const path = svg.appendChild(document.createElementNS(SVG, "path"));
      path.dataset.kind = kind;
      path.setAttribute("d", boxes(own.map(axis.span)));
    }
    svg.addEventListener("click", ({ clientX }) => {
      const frame = svg.getBoundingClientRect(), x = (100 * (clientX - frame.left)) / frame.width;
      const away = (step) => Math.max(axis.span(step)[0] - x, x - axis.span(step)[1], 0);
      if (steps.length) select(steps.reduce((a, b) => (away(b) < away(a) ? b : a)).number);
    });
    return [h("span", { title: `lane ${name}` }, name), svg];
  });
  return h("div.lanes", drawn);
}

/** Spans too small to tell apart are drawn once. */
function boxes(spans) {
  const box = ([from, to]) =>
    `M${from.toFixed(1)} 0h${Math.max(to - from - 0.2, 0.4).toFixed(1)}v1H${from.toFixed(1)}z`;
  return [...new Set(spans.map(box))].join("");
}
