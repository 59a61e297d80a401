// One run. The site, the HTML file and the notebook all draw it with this.

import { foldCard, inputCard, outcomeCard, part, stepCard, toneOf } from "./conversation.js";
import { labelFindings, plainLabels, whyFindings } from "./findings.js";
import { foldedSteps } from "./folds.js";
import { h, pill } from "../parts/dom.js";
import { count, dollars, moment, outcome, tokens, took } from "../parts/format.js";
import { timeline } from "./timeline.js";
import { windowed } from "../parts/windowed.js";

const CARD_HEIGHT = 130;

/**
 * Place 0 is the input, then come the steps by number, and last the outcome. A fold is one card.
 * `source` has the run's `id`, and promises what the run lacks: `detail(number)`, `ends()` and `successfulAnswer()`.
 * Its `link(id, step)` and `compare(id)` give an address, where there is one.
 */
export function runView(run, source, { actions, aside, hints = [], onSelect } = {}) {
  const last = run.steps.length + 1;
  const placeOf = (flag) => (flag.step >= 1 && flag.step < last ? flag.step : last);
  const weight = (flag) => (flag.severity === "failure") * 2 + (placeOf(flag) < last);
  const found = [...whyFindings(run, source, part), ...run.flag_details].sort((a, b) => weight(b) - weight(a));
  const flags = [...found, ...labelFindings(run)].sort((a, b) => weight(b) - weight(a));
  const tried = new Map(run.why?.tried.map((each) => [each.step, each]));
  const byPlace = Map.groupBy(flags, placeOf);
  const flagsAt = (place) => byPlace.get(place) ?? [];
  const shown = foldedSteps(run, flagsAt);
  const places = [0, ...shown.map((step) => step.number), last];
  const cardAt = (place) => places.findLastIndex((each) => each <= place);
  let current;

  const draw = (index) => {
    const place = places[index], step = shown[index - 1];
    const made = step?.folded ? foldCard(step, source)
      : step ? stepCard(step, flagsAt(place), source, tried.get(place))
      : place ? outcomeCard(run, flagsAt(place), source) : inputCard(run, source);
    if (place === current) made.setAttribute("aria-current", "step");
    made.addEventListener("click", () => select(place, false));
    return made;
  };
  const scroller = h("section.conversation", { tabindex: 0, "aria-label": "Conversation" });
  const cards = windowed(scroller, places.length, draw, CARD_HEIGHT, 4);
  const select = (wanted, reveal = true) => {
    cards.item(cardAt(current))?.removeAttribute("aria-current");
    const index = cardAt(Math.max(wanted, 0));
    current = places[index];
    if (reveal) cards.reveal(index);
    if (wanted > current) cards.item(index)?.unfold?.(wanted);
    cards.item(index)?.setAttribute("aria-current", "step");
    ticks.mark(current);
    onSelect?.(current);
  };
  const focus = () => scroller.focus({ preventScroll: true });
  const pick = (place) => (select(place), focus());
  const ticks = timeline(run, shown, { flagsAt, tried }, pick, source);
  const move = (by) => select(places[cardAt(current) + by] ?? current);

  const flagged = [...byPlace.keys()].sort((a, b) => a - b);
  const keys = new Map([
    ["j", () => move(1)],
    ["k", () => move(-1)],
    ["f", () => select(flagged.find((place) => place > current) ?? flagged[0] ?? current)],
    ["r", () => {
      select(current);
      cards.item(cardAt(current)).querySelector("summary, .show-raw")?.click();
    }],
    ["Home", () => select(0)],
    ["End", () => select(last)],
  ]);
  const banner = (flag) =>
    h(
      "button.flag",
      { "data-tone": toneOf([flag]) ?? "plain", onclick: () => pick(placeOf(flag)) },
      h("b", flag.rule),
      h("span", flag.evidence),
      h("em", placeOf(flag) < last ? `step ${flag.step} →` : "outcome →"),
    );
  const legend = [["j k", "step"], ["f", "next flag"], ["r", "raw"], ...hints];
  const element = h(
    "div.run",
    h("header.run-head", title(run, actions), facts(run, source), h("div.flags", flags.map(banner))),
    h("div.panes", h("aside", ticks.element, aside), scroller),
    h("footer.keys", legend.map(([each, use]) => h("span", each.split(" ").map((key) => h("kbd", key)), use))),
  );
  // A label says nothing of where to look, so such a run is read from its start.
  const opening = found.length && weight(found[0]) ? placeOf(found[0]) : 0;
  const open = (wanted) => {
    const place = Number.isInteger(wanted) ? wanted : opening;
    select(place, place > 0); // on a phone, the run's head would scroll away
  };
  return { element, keys, open, focus };
}

function title(run, actions) {
  const name = h("h1", run.service ?? "Unknown service", run.agent && h("span", ` / ${run.agent}`));
  return h("div.title", pill(...outcome(run)), name, h("code.id", run.run_id), actions);
}

function facts(run, source) {
  const other = (id) => id && h("a", { href: source.link?.(id) }, id);
  const listed = [
    ["Version", run.version],
    ["Started", run.started != null && `${moment(run.started / 1000)} UTC`],
    ["Took", took(run)],
    ["Steps", count(run.step_count)],
    ["Tokens", tokens(run)],
    ["Cost", run.cost_usd != null && dollars(run.cost_usd)],
    ["Score", run.score?.toFixed(2)],
    ["Conversation", run.conversation_id],
    ["Parent", other(run.parent_run_id)],
    ["Fork of", other(run.forked_from)],
    ...Object.entries(run.tags),
    ...plainLabels(run.labels).map(([name, value]) => [`Label ${name}`, value]),
    run.replay?.rebuilt ? ["Replay", "rebuilt from an import"] : ["No exact replay", run.unreplayable, "warn"],
    ...run.uncaptured.map((crossing) => ["Not captured", crossing, "warn"]),
  ];
  const known = listed.filter(([, value]) => value);
  const fact = ([name, value, tone]) => h("div", { "data-tone": tone }, h("dt", name), h("dd", value));
  return h("dl.about", known.map(fact));
}
