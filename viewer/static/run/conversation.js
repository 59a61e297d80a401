// A run's input, steps and outcome, as cards.

import { namesIn } from "./folds.js";
import { fill, h, later, pill } from "../parts/dom.js";
import { count, dollars, dotted, gist, tokens, took } from "../parts/format.js";
import { pictures, textBlock } from "../parts/text.js";

const SPOKEN = ["user", "assistant", "system", "developer", "prompt", "value", "output"];
const BACKGROUND = ["system", "developer"];
const UNFOLDED = 100; // cards at a time
const OWN_FRAME = /^ {2}File "[^"\n]*\/runreel\/producers\/.*\n(?: {4}.*\n)*/gm;

export function kindOf(step) {
  return step.child ? "agent" : step.kind;
}

export function toneOf(flags) {
  return flags.some((flag) => flag.severity === "failure") ? "bad" : flags.length ? "warn" : null;
}

export function inputCard(run) {
  return card({ title: "Start", kind: "edge" }, [
    run.input == null ? h("p.absent", "No input was recorded.") : part("input", gist(run.input)),
    pictures(run.input_images ?? []),
  ]);
}

export function outcomeCard(run, flags) {
  const absent = run.status === "incomplete" ? "The run has not ended." : "It gave no output.";
  return card({ title: "Outcome", kind: "edge", tone: toneOf(flags) }, [
    run.output != null && part("output", run.output),
    pictures(run.output_images ?? []),
    run.error != null && !flags.some((f) => f.evidence === run.error) && part("error", run.error),
    flags.map(evidence),
    run.traceback && traceback(run.traceback),
    run.output == null && run.error == null && h("p.absent", absent),
  ]);
}

/** `source.detail(number)` promises the rest of a step, and `source.link` may address a run. */
export function stepCard(step, flags, source) {
  const detail = () => source.detail(step.number);
  const raw = h("div.raw", { hidden: true });
  const toggle = () => {
    raw.hidden = !raw.hidden;
    button.setAttribute("aria-expanded", !raw.hidden);
    if (!raw.hidden) fill(raw, later(detail(), rawView));
  };
  const button = h("button.quiet.show-raw", { onclick: toggle, "aria-expanded": "false" }, "Raw");
  const facts = dotted(
    step.child ? "sub-agent" : step.kind,
    took(step),
    tokens(step),
    step.cache_read_tokens && `${count(step.cache_read_tokens)} cached`,
    step.cost_usd != null && dollars(step.cost_usd),
    step.lane !== "0" && `lane ${step.lane}`,
    step.parent && `inside step ${step.parent}`,
  );
  const head = { number: step.number, title: step.name, kind: kindOf(step), tone: toneOf(flags) };
  const child = step.child && source.link?.(step.child);
  const told = flags.some((flag) => flag.evidence.includes(step.error));
  return card({ ...head, facts, extra: [step.ending && pill(step.ending, "warn"), button] }, [
    step.parts.map(({ role, text, name }, at) =>
      part(role, text, name, async () => (await detail()).step.parts[at].text),
    ),
    step.images && later(detail(), (found) => pictures(found.images), "div.indented"),
    step.error != null && !told && part("error", step.error),
    step.inexact && h("p.absent", `Not exact: ${step.inexact}`),
    child && h("a.indented", { href: child }, "Open this sub-agent's run →"),
    flags.map(evidence),
    raw,
  ]);
}

/** Its steps are drawn when it is first opened, as far as the one that `unfold` is given. */
export function foldCard(fold, source) {
  const inner = h("div.unfolded");
  const more = h("button.more", { onclick: () => add(UNFOLDED), hidden: true }, "Show more");
  const add = (many) => {
    const next = fold.folded.slice(inner.childElementCount, inner.childElementCount + many);
    for (const step of next) inner.append(stepCard(step, [], source));
    more.hidden = inner.childElementCount === fold.folded.length;
  };
  const head = [h("span.number", fold.number), h("h3", fold.name), h("span.facts", namesIn(fold))];
  const marks = { "data-step": fold.number, ontoggle: () => inner.childElementCount || add(UNFOLDED) };
  const made = h("details.card.fold", marks, h("summary", head), inner, more);
  const unfold = (number) => {
    add(Math.max(number - fold.number + 1, UNFOLDED) - inner.childElementCount);
    made.open = true;
  };
  return Object.assign(made, { unfold });
}

export function part(role, text, name, more) {
  const lines = BACKGROUND.includes(role) ? 3 : undefined;
  const code = !SPOKEN.includes(role) && role !== "input";
  const body = [name != null && h("b.callee", name), textBlock(text, { code, lines, more })];
  return h("div.part", { "data-role": role }, h("span.role", role), h("div.said", body));
}

export function card({ number, title, kind, tone, facts, extra }, body) {
  const head = [h("span.number", number), h("i.dot"), h("h3", title), h("span.facts", facts), extra];
  const marks = { "data-kind": kind, "data-tone": tone, "data-step": number };
  return h("article.card", marks, h("header", head), body);
}

function evidence(flag) {
  const tone = toneOf([flag]);
  return h("p.evidence", { "data-tone": tone }, h("b", flag.rule), h("span", flag.evidence));
}

/** Its end says the most, so that is what shows first, without the recorder's own frames. */
function traceback(text) {
  const end = text.replace(OWN_FRAME, "").trimEnd().split("\n").slice(-9).join("\n");
  const shown = h("pre", end);
  const unfold = (event) => (fill(shown, text), event.target.remove());
  const all = end !== text.trimEnd() && h("button.more", { onclick: unfold }, "Show all");
  return h("div.part", h("span.role", "traceback"), h("div.said", h("div.text", shown, all)));
}

function rawView(detail) {
  const body = (name, raw) => [
    h("h4", name, h("span.facts", raw ? count(raw.bytes, "byte") : "not recorded")),
    raw && textBlock(raw.text, { code: true, lines: 40 }),
    raw?.cut && h("p.absent", "This is its beginning. runreel.reproduce gives all of it."),
  ];
  const pairs = (name, list) =>
    list.length > 0 && [h("h4", name), h("pre", list.map(([k, v]) => `${k}: ${v}`).join("\n"))];
  return [
    detail.http && h("pre", detail.http),
    body("Request", detail.request),
    body("Response", detail.response),
    pairs("Response headers", detail.headers),
    pairs("Attributes", detail.attributes),
    detail.traceback && [h("h4", "Traceback"), h("pre", detail.traceback)],
  ];
}
