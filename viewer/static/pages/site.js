// What the site's pages share: the server, addresses, and a few parts.

import { fill, h } from "../parts/dom.js";
import { gist, outcome, short } from "../parts/format.js";

const VERDICT_TONES = new Map([
  ["fixed", "good"], ["cleared", "fair"], ["reproduced", "plain"], ["unreplayable", "faint"],
  ["changed", "warn"], ["diverged", "warn"],
]);

/** Always relative, so recorded text can choose neither a scheme nor a host. */
export function address(page, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== false);
  return `./${page}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export function noAnswer() {
  throw new Error("The viewer's server does not answer. Is `runreel ui` still running?");
}

export async function ask(question, query, options) {
  const response = await fetch(address(`api/${question}`, query), options).catch(noAnswer);
  const data = await response.json().catch(() => ({ error: `HTTP ${response.status}` }));
  if (!response.ok) throw new Error(data.error[0].toUpperCase() + data.error.slice(1));
  return data;
}

export function go(href, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", href);
  dispatchEvent(new PopStateEvent("popstate"));
}

let fading;
export function toast(text, tone) {
  const place = fill(document.getElementById("toast"), h("span", { "data-tone": tone }, text));
  clearTimeout(fading);
  fading = setTimeout(() => fill(place), tone === "bad" ? 8000 : 2500);
}

export function command(text) {
  const code = h("code", text);
  const copy = async () => {
    getSelection().selectAllChildren(code); // with no HTTPS there is no clipboard
    await navigator.clipboard?.writeText(text).then(() => toast("Copied"), () => {});
  };
  return h("div.command", code, h("button", { onclick: copy }, "Copy"));
}

export function empty(title, ...advice) {
  return h("div.empty", h("h2", title), advice.map((each) => (each?.trim ? h("p", each) : each)));
}

export function panel(title, note, ...content) {
  return h("section.panel", h("header", h("h2", title), note), content);
}

/** Links, of which the one whose value is `chosen` is marked. */
export function switcher(options, chosen, href) {
  const link = ([value, name]) => h("a", { href: href(value), "aria-current": value === chosen && "true" }, name);
  return h("div.switcher", options.map(link));
}

/** A list of the values of one filter, which fills when they arrive. */
export function chooser(name, any, chosen, values) {
  const select = h("select", { name, "aria-label": name });
  const draw = (pairs) => {
    const known = chosen == null || pairs.some(([value]) => value === chosen);
    const all = [["", any], ...pairs, ...(known ? [] : [[chosen, chosen]])];
    fill(select, all.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
  };
  draw(Array.isArray(values) ? values : []);
  values.then?.((found) => draw(found.map((value) => [value, value])), () => {});
  return select;
}

let choices, chosenAt = -Infinity;
export function choicesOf(name) {
  if (performance.now() - chosenAt > 30000) [choices, chosenAt] = [ask("choices"), performance.now()];
  return choices.then((found) => found[name]);
}

export function verdictTone(verdict) {
  return VERDICT_TONES.get(verdict) ?? "bad";
}

export function runLine(run, href, current) {
  const [word, tone] = outcome(run);
  return h(
    "a.line",
    { href, "aria-current": current && "true" },
    h("i.dot", { "data-tone": tone, title: word }),
    h("span", gist(run.input) || run.agent || "No input"),
    h("code", short(run.run_id)),
  );
}
