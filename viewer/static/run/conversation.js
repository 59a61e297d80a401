// A run's input, steps and outcome, as cards.

import { forkScore } from "./findings.js";
import { namesIn } from "./folds.js";
import { fill, h, later, pill } from "../parts/dom.js";
import { count, dollars, dotted, gist, tokens, took } from "../parts/format.js";
import { pictures, textBlock } from "../parts/text.js";
import { bringIntoView } from "../parts/windowed.js";

const SPOKEN = ["user", "assistant", "system", "developer", "prompt", "value", "output", "answer", "note"];
const BACKGROUND = ["system", "developer"];
const UNDER_HEADER = 44; // pixels
const UNFOLDED = 100; // cards at a time
const CUT_START = /^\[[\d,]+ earlier characters\] …/;
const OWN_FRAME = /^ {2}File "[^"\n]*\/runreel\/producers\/.*\n(?: {4}.*\n)*/gm;

export function kindOf(step) {
  return step.child ? "agent" : step.kind;
}

export function toneOf(flags) {
  const has = (severity) => flags.some((flag) => flag.severity === severity);
  return has("failure") ? "bad" : flags.some((flag) => flag.severity !== "note") ? "warn" : null;
}

/** How to get all of a step, given its number, or else of the run. */
export function inPython(id, number) {
  const step = Number.isInteger(number) ? `.steps[${number - 1}]` : "";
  return `In Python, runreel.reproduce(${JSON.stringify(id)})${step} has all of it.`;
}

export function inputCard(run, source) {
  const more = async () => gist((await source.ends()).input);
  return card({ title: "Start", kind: "edge" }, [
    run.input == null ? h("p.absent", "No input was recorded.")
      : part("input", gist(run.input), null, more, inPython(run.run_id)),
    pictures(run.input_images ?? []),
  ]);
}

export function outcomeCard(run, flags, source) {
  const end = (name) => part(name, run[name], null, async () => (await source.ends())[name], inPython(run.run_id));
  const absent = run.status === "incomplete" ? "The run has not ended." : "It gave no output.";
  return card({ title: "Outcome", kind: "edge", tone: toneOf(flags) }, [
    run.output != null && end("output"),
    pictures(run.output_images ?? []),
    run.error != null && !flags.some((f) => f.evidence === run.error) && end("error"),
    flags.map(evidence),
    run.traceback && traceback(run, source),
    run.output == null && run.error == null && h("p.absent", absent),
  ]);
}

/**
 * `source.detail(number)` promises the rest of a step of the run `source.id`, and `source.link` may address a run.
 * `source.parts(number)` promises the parts of a step that came without. `tried` has the outcomes of its forks.
 */
export function stepCard(step, flags, source, tried) {
  const detail = () => source.detail(step.number), rest = inPython(source.id, step.number);
  const raw = h("div.raw", { hidden: true });
  const toggle = async () => {
    raw.hidden = !raw.hidden;
    button.setAttribute("aria-expanded", !raw.hidden);
    if (raw.hidden) return bringIntoView(raw.parentElement);
    const coming = detail();
    fill(raw, later(coming, (found) => rawView(found, rest)));
    await coming.catch(() => {}); // it is reported in its place
    requestAnimationFrame(() => raw.isConnected && !raw.hidden && bringIntoView(raw, UNDER_HEADER));
  };
  const button = h("button.quiet.show-raw", { onclick: toggle, "aria-expanded": "false" }, "Raw");
  const facts = dotted(
    step.child ? "sub-agent" : !step.background && step.kind,
    took(step),
    tokens(step),
    step.cache_read_tokens && `${count(step.cache_read_tokens)} cached`,
    step.cost_usd != null && dollars(step.cost_usd),
    step.lane !== "0" && `lane ${step.lane}`,
    step.parent && `inside step ${step.parent}`,
  );
  const head = { number: step.number, title: step.name, kind: kindOf(step), tone: toneOf(flags) };
  const href = step.child && source.link?.(step.child);
  const child = href ? h("a.indented", { href }, "Open this sub-agent's run →")
    : step.child && h("p.absent.indented", `This sub-agent's steps are not in this page. ${inPython(step.child)}`);
  const pills = [step.ending && pill(step.ending, "warn"), step.trouble && pill(step.trouble, "warn")];
  const drawn = (parts) => parts.map(({ role, text, name }, at) =>
    part(role, text, name, async () => (await detail()).step.parts[at].text, rest));
  const told = flags.some((flag) => flag.evidence.includes(step.error));
  return card({ ...head, facts, extra: [pills, button] }, [
    step.parts ? drawn(step.parts) : later(source.parts(step.number), drawn),
    step.images && later(detail(), (found) => pictures(found.images), "div.indented"),
    step.error != null && !told && part("error", step.error, null, async () => (await detail()).step.error, rest),
    step.inexact && h("p.absent", `Not exact: ${step.inexact}`),
    child,
    tried && h("p.absent.indented.tried", forkScore(tried)),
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
  const numbers = fold.folded[1] ? `${fold.number}–${fold.folded.at(-1).number}` : fold.number;
  const troubles = fold.troubles.length > 0 && pill(fold.troubles.join(", "), "warn");
  const head = [h("span.number", numbers), h("h3", fold.name), h("span.facts", namesIn(fold)), troubles];
  const toggled = () => {
    if (!inner.childElementCount) add(UNFOLDED);
    requestAnimationFrame(() => made.isConnected && bringIntoView(made));
  };
  const summary = h("summary", { onclick: toggled }, head);
  const made = h("details.card.fold", { "data-step": fold.number }, summary, inner, more);
  const unfold = (number) => {
    add(Math.max(number - fold.number + 1, UNFOLDED) - inner.childElementCount);
    made.open = true;
    bringIntoView(inner.children[number - fold.number] ?? made);
  };
  return Object.assign(made, { unfold });
}

export function part(role, text, name, more, rest) {
  const lines = BACKGROUND.includes(role) ? 3 : undefined;
  const code = !SPOKEN.includes(role) && role !== "input";
  const body = [name != null && h("b.callee", name), textBlock(text, { code, lines, more, rest })];
  return h("div.part", { "data-role": role }, h("span.role", role), h("div.said", body));
}

export function card({ number, title, kind, tone, facts, extra }, body) {
  const head = [h("span.number", number), h("i.dot"), h("h3", title), h("span.facts", facts), extra];
  const marks = { "data-kind": kind, "data-tone": tone, "data-step": number };
  return h("article.card", marks, h("header", head), body);
}

function evidence(flag) {
  const said = h("span", flag.evidence, flag.footnote && h("small", flag.footnote));
  return [h("p.evidence", { "data-tone": toneOf([flag]) ?? "plain" }, h("b", flag.rule), said), flag.after?.()];
}

/** Its end says the most, so that is what shows first, without the recorder's own frames. */
function traceback({ run_id: id, traceback: text }, source) {
  const end = text.replace(OWN_FRAME, "").trimEnd().split("\n").slice(-9).join("\n");
  const shown = h("pre", end);
  const unfold = async ({ target }) => {
    const whole = CUT_START.test(text) ? (await source.ends().catch(() => ({}))).traceback ?? text : text;
    fill(shown, whole);
    target.replaceWith(CUT_START.test(whole) ? h("p.absent", inPython(id)) : "");
  };
  const all = end !== text.trimEnd() && h("button.more", { onclick: unfold }, "Show all");
  return h("div.part", h("span.role", "traceback"), h("div.said", h("div.text", shown, all)));
}

function rawView(detail, rest) {
  const body = (name, raw) => [
    h("h4", name, h("span.facts", raw ? count(raw.bytes, "byte") : "not recorded")),
    raw && textBlock(raw.text, { code: true, exact: true, lines: 40, rest }),
    raw?.cut && h("p.absent", `This is its beginning. ${rest}`),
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
