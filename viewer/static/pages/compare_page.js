// Two runs side by side, or a run and its replay.

import { card, kindOf, part, toneOf } from "../run/conversation.js";
import { h, pill } from "../parts/dom.js";
import { count, dollars, dotted, gist, moment, outcome, took } from "../parts/format.js";
import { address, ask, empty, go, runLine } from "./site.js";
import { replayPill } from "./verdicts.js";
import { diffBlock } from "../parts/text.js";
import { windowed } from "../parts/windowed.js";

const ROW_HEIGHT = 150;

export async function comparePage(query) {
  if (!query.a) {
    const advice =
      "Give two run ids, or any unique part of each. With only the first, the most similar good run is chosen.";
    return { title: "Compare", element: h("div.page", empty("Compare two runs", advice, picker(query))) };
  }
  const found = await ask("compare", query);
  const { a, b, replay, rows } = found;
  if (!rows) {
    const advice = "No run of this service and agent has ended well yet. You can name any other run:";
    const element = h("div.page", empty("No good run to compare with", advice, picker({ a: a.run_id })));
    return { title: "Compare", element };
  }
  const differing = rows.flatMap((row, at) => (["text", "path"].includes(row.change) ? [at] : []));
  const first = differing[0], parting = rows.findIndex((row) => row.change === "path");
  let current;
  const draw = (at) => {
    const row = rows[at];
    const place = row.within?.join(" › ");
    const isNamed = place != null && (at === first || at === parting || place !== rows[at - 1].within?.join(" › "));
    const marks = [
      at === first && pill("First difference", "accent"),
      at === parting && pill("The runs part here", "bad"),
      isNamed && h("span.facts", `In the sub-agent ${place}`),
    ];
    return h(
      "div.pair",
      { "data-change": row.change, "data-inner": row.within && "", "aria-current": at === current && "step" },
      marks.some(Boolean) && h("div.marks", marks),
      row.title ? edges(row, found) : sides(row, replay),
      remark(row),
      differences(row, at === first),
    );
  };
  const scroller = h("section.pairs", { tabindex: 0, "aria-label": "Steps side by side" });
  const list = windowed(scroller, rows.length, draw, ROW_HEIGHT, 4);
  const select = (at) => {
    if (at == null) return;
    list.item(current)?.removeAttribute("aria-current");
    list.reveal((current = at));
    list.item(at).setAttribute("aria-current", "step");
  };
  const next = () => select(differing.find((at) => at > current));
  const previous = () => select(differing.findLast((at) => at < current));
  const limits = [found.unknown, ...(found.limits ?? [])].filter(Boolean);
  const isKnown = !replay?.reason && !limits.length && rows.every((row) => row.change !== "unknown");
  const verdict = differing.length ? count(differing.length, "difference") : isKnown && "No difference";
  const element = h(
    "div.compare",
    h(
      "header.run-head",
      h(
        "div.title",
        h("h1", "Compare"),
        h("span.facts", verdict),
        h(
          "div.actions",
          b && picker({ a: a.run_id, b: b.run_id }),
          differing.length > 0 &&
            h(
              "div.joined",
              h("button", { onclick: () => select(first) }, "First"),
              h("button", { onclick: next }, "Next difference"),
            ),
        ),
      ),
      h("div.pair.heads", runHead(a, "old"), b ? runHead(b, "new", found.alike) : replayHead(replay)),
      limits.map((each) => h("p.evidence", { "data-tone": "warn" }, each)),
    ),
    scroller,
    h("footer.keys", h("span", h("kbd", "j"), h("kbd", "k"), "next or previous difference")),
  );
  function runHead(run, which, alike = []) {
    const tried = which === "new" && found.fork_replay;
    const size = [count(run.step_count, "step"), took(run), run.cost_usd != null && dollars(run.cost_usd)];
    const others = alike.slice(1).map((each) => runLine(each, address("compare", { a: a.run_id, b: each.run_id })));
    return h(
      "div.who",
      { "data-side": which },
      h(
        "div.title",
        pill(...outcome(run)),
        h("a", { href: address("run", { id: run.run_id }) }, h("code", run.run_id)),
        alike.length > 0 && pill("Most similar", "accent"),
        tried && h("a", { href: address("replays", { id: tried.replay_id }) }, replayPill(tried)),
      ),
      h("span.facts", dotted(run.service, run.version, run.forked_from && "a fork", ...size)),
      others.length > 0 && h("details", h("summary", "Other similar runs"), others),
    );
  }
  const shown = () => select(parting >= 0 ? parting : first);
  return { title: "Compare", element, keys: new Map([["j", next], ["k", previous]]), shown };
}

/** A field that only one side has says more than the values around it. */
function differences({ change, diff, lone }, isFirst) {
  if (!diff?.length) return null;
  const folded = (summary, open) => h("details", { open }, h("summary", summary), diffBlock(diff));
  if (change === "text") return folded("Only values differ", isFirst);
  return lone?.length ? [diffBlock(["Only one run has:", ...lone]), folded("All differences")] : diffBlock(diff);
}

function picker({ a, b }) {
  const submit = (event) => {
    event.preventDefault();
    const [first, second] = [...new FormData(event.target).values()].map((id) => id.trim());
    go(address("compare", { a: first, b: second || null }));
  };
  const field = (name, value, placeholder) =>
    h("input", { name, value, placeholder, "aria-label": placeholder, required: name === "a" });
  const fields = [field("a", a, "A run"), field("b", b, "Another run")];
  return h("form.picker", { onsubmit: submit }, fields, h("button", "Compare"));
}

function replayHead(replay) {
  const inexact = dotted(replay.rebuilt && "rebuilt from an import", ...(replay.assumed ?? []));
  const href = address("replays", { id: replay.replay_id });
  return h(
    "div.who",
    { "data-side": "new" },
    h("div.title", replayPill(replay), h("a", { href }, `Replay of ${moment(replay.replayed_at)}`)),
    h("span.facts", dotted(replay.agent, replay.code_version, replay.verdict !== "diverged" && replay.reason)),
    inexact !== "" && h("span.facts", dotted("Not exact", inexact)),
  );
}

function edges(row, { a, b, replay }) {
  if (row.title === "input") return [start(a), b ? start(b) : h("div.gap", "The recorded input")];
  const [old, now] = row.within ? row.ends : [a, b ?? replay];
  if (!replay || (now && (now.output != null || now.error != null))) return [end(old), end(now)];
  const said = { same: "The same outcome", unknown: "No outcome to compare" }[row.change];
  return [end(old), h("div.gap", said ?? "Another outcome")];
}

function start(run) {
  return card({ title: "Start", kind: "edge" }, run.input != null && part("input", gist(run.input)));
}

function end({ output, error, flag_details: all = [] }) {
  const flags = all.filter((flag) => flag.step == null && flag.evidence !== error);
  if (output == null && error == null && !flags.length) return h("div.gap", "No output");
  return card({ title: "Outcome", kind: "edge" }, [
    output != null && part("output", output),
    error != null && part("error", error),
    flags.map(flagLine),
  ]);
}

function sides(row, replay) {
  const gap = (text) => h("div.gap", { "data-fate": row.fate }, text);
  const left = row.a ? side(row.a) : gap(row.note ?? (replay ? "No recorded step" : "No such step"));
  if (!row.divergence) return [left, row.b ? side(row.b) : gap(row.note ?? "No such step")];
  const isPast = replay.verdict === "cleared";
  const head = { title: isPast ? "The code got past the failure" : "The code diverged", kind: "edge" };
  return [left, card({ ...head, tone: isPast ? "good" : "bad" }, diffBlock(row.divergence.split("\n")))];
}

function side(step) {
  const flags = step.flags ?? [];
  const open = h("a.facts", { href: address("run", { id: step.run_id, step: step.number }) }, "Open");
  const facts = dotted(step.played ? "from the recording" : took(step), step.lane !== "0" && `lane ${step.lane}`);
  const head = { number: step.number, title: step.name, kind: kindOf(step), tone: toneOf(flags) };
  return card({ ...head, facts, extra: open }, [
    step.parts.map(({ role, text, name }) => part(role, text, name)),
    step.error != null && !flags.some((flag) => flag.evidence.includes(step.error)) && part("error", step.error),
    flags.map(flagLine),
  ]);
}

function flagLine(flag) {
  return h("p.evidence", { "data-tone": toneOf([flag]) }, h("b", flag.rule), h("span", flag.evidence));
}

function remark({ remark: text, sub_agents: ids }) {
  const alone = ids && h("a", { href: address("compare", { a: ids[0], b: ids[1] }) }, "Compare the sub-agents alone");
  return text && h("p.facts.remark", text, " ", alone);
}
