// Two runs side by side, or a run and its replay.

import { card, kindOf, part } from "../run/conversation.js";
import { h, pill } from "../parts/dom.js";
import { count, dollars, dotted, gist, moment, outcome, took } from "../parts/format.js";
import { address, ask, empty, go, runLine, verdictPill } from "./site.js";
import { diffBlock } from "../parts/text.js";
import { windowed } from "../parts/windowed.js";

const ROW_HEIGHT = 150;

export async function comparePage(query) {
  if (!query.a) {
    const advice = "Give two run ids, or any unique part of each. With only the first, the most similar good run is chosen.";
    return { title: "Compare", element: h("div.page", empty("Compare two runs", advice, picker(query))) };
  }
  const found = await ask("compare", query);
  const { a, b, replay, rows } = found;
  if (!rows) {
    const advice = "No run of this service and agent has ended well yet. You can name any other run:";
    return { title: "Compare", element: h("div.page", empty("No good run to compare with", advice, picker({ a: a.run_id }))) };
  }
  const differing = rows.flatMap((row, at) => (["text", "path"].includes(row.change) ? [at] : []));
  const first = differing[0], parting = rows.findIndex((row) => row.change === "path");
  let current;
  const draw = (at) => {
    const row = rows[at];
    const marks = [at === first && pill("First difference", "accent"), at === parting && pill("The runs part here", "bad")];
    const sides = row.title ? [edge(row.title, a), edge(row.title, b ?? replay, !b)] : [side(row.a, a), row.b ? side(row.b, b) : standIn(row)];
    return h(
      "div.pair",
      { "data-change": row.change, "aria-current": at === current && "step" },
      marks.some(Boolean) && h("div.marks", marks),
      sides,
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
  const verdict = differing.length ? count(differing.length, "difference") : replay?.reason ? null : "No difference";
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
          differing.length > 0 && h("div.joined", h("button", { onclick: () => select(first) }, "First"), h("button", { onclick: next }, "Next difference")),
        ),
      ),
      h("div.pair.heads", runHead(a, "old"), b ? runHead(b, "new", found.alike) : replayHead(replay)),
    ),
    scroller,
    h("footer.keys", h("span", h("kbd", "j"), h("kbd", "k"), "next or previous difference")),
  );
  function runHead(run, which, alike = []) {
    const others = alike.slice(1).map((each) => runLine(each, address("compare", { a: a.run_id, b: each.run_id })));
    return h(
      "div.who",
      { "data-side": which },
      h("div.title", pill(...outcome(run)), h("a", { href: address("run", { id: run.run_id }) }, h("code", run.run_id)), alike.length > 0 && pill("Most similar", "accent")),
      h("span.facts", dotted(run.service, run.version, run.forked_from && "a fork", count(run.step_count, "step"), took(run), run.cost_usd != null && dollars(run.cost_usd))),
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
  const field = (name, value, placeholder) => h("input", { name, value, placeholder, "aria-label": placeholder, required: name === "a" });
  return h("form.picker", { onsubmit: submit }, field("a", a, "A run"), field("b", b, "Another run"), h("button", "Compare"));
}

function replayHead(replay) {
  return h(
    "div.who",
    { "data-side": "new" },
    h("div.title", verdictPill(replay.verdict), h("a", { href: address("replays", { id: replay.replay_id }) }, `Replay of ${moment(replay.replayed_at)}`)),
    h("span.facts", dotted(replay.agent, replay.code_version, !replay.divergence && replay.reason)),
    (replay.rebuilt || replay.assumed?.length > 0) && h("span.facts", dotted("Not exact", replay.rebuilt && "rebuilt from an import", ...(replay.assumed ?? []))),
  );
}

function edge(title, run, isReplay) {
  if (title === "input") {
    if (isReplay) return h("div.gap", "The recorded input");
    return card({ title: "Start", kind: "edge" }, run.input != null && part("input", gist(run.input)));
  }
  if (run.output == null && run.error == null) return h("div.gap", "No output");
  return card({ title: "Outcome", kind: "edge" }, [run.output != null && part("output", run.output), run.error != null && part("error", run.error)]);
}

function side(step, run) {
  if (!step) return h("div.gap", "No such step");
  const open = h("a.facts", { href: address("run", { id: run.run_id, step: step.number }) }, "Open");
  return card({ number: step.number, title: step.name, kind: kindOf(step), facts: took(step), extra: open }, [
    step.parts.map(({ role, text, name }) => part(role, text, name)),
    step.error != null && part("error", step.error),
  ]);
}

function standIn(row) {
  if (!row.divergence) return h("div.gap", row.note ?? "No such step");
  return card({ title: "The code diverged", kind: "edge", tone: "bad" }, diffBlock(row.divergence.split("\n")));
}
