// The runs that meet a filter. The address holds the filter, so a cohort is a link.

import { toneOf } from "../run/conversation.js";
import { h, later, pill, problem } from "../parts/dom.js";
import { UNKNOWN, count, dollars, dotted, duration, gist, moment, outcome, percent, short } from "../parts/format.js";
import { address, ask, choicesOf, chooser, command, empty, go } from "./site.js";

const OUTCOMES = [
  ["failed", "Failed"], ["good", "Good"], ["incomplete", "Incomplete"], ["unlabelled", "Not labelled"],
  ["fork", "Forks"],
];
// These come from links, and have no field of their own.
const CHIPS = {
  cluster: "cluster", signature: "cause", since: "from", until: "before", conversation_id: "conversation",
  parent_run_id: "parent", forked_from: "forks of", forks: "forks",
};
const CHOSEN = ["service", "version", "flag"];
const FOLDED = ["steps", "outcome", ...CHOSEN, "where"]; // on a phone
const ADVICE = /^(.*)\n(?:Type this instead: (.*)|(A condition is SQL, such as:) (.*))\nColumns: (.*)$/s;
let unfolded = false;

export async function runsPage(query) {
  const { page, ...filter } = query;
  const found = await ask("runs", query).catch((error) => ({ error }));
  const form = filterForm(filter, found);
  const failures = () => `${count(found.failures)} failed (${percent(found.failures, found.count)})`;
  const summary = found.count > 0 && dotted(count(found.count, "run"), failures());
  const body = found.error ? refusal(found.error, filter)
    : found.count ? results(found, filter) : nothing(filter, found);
  const element = h("div.page.list", h("header.head", h("h1", "Runs"), h("span.facts", summary)), form, body);
  const move = (by) => () => {
    const links = [...element.querySelectorAll("tbody a")];
    const link = links[Math.max(links.indexOf(document.activeElement) + by, 0)];
    link?.focus({ preventScroll: true });
    link?.closest("tr").scrollIntoView({ block: "nearest" });
  };
  const keys = new Map([["j", move(1)], ["k", move(-1)], ["/", () => toEnd(form.elements.q)]]);
  const shown = () => ADVICE.test(found.error?.message) && toEnd(form.elements.where);
  return { title: "Runs", element, keys, shown };
}

function toEnd(field) {
  field.focus();
  field.setSelectionRange(field.value.length, field.value.length);
}

function filterForm(filter, found) {
  const kept = Object.keys(CHIPS).filter((name) => name in filter);
  const apply = (event) => {
    event.preventDefault();
    const given = [...new FormData(form)].filter(([, value]) => value !== "");
    go(address("runs", Object.fromEntries([...kept.map((name) => [name, filter[name]]), ...given])));
  };
  const cause = found.cause_name ?? found.runs?.[0]?.signature;
  const said = { cluster: cause && [h("b", cause), " ", h("code", filter.cluster)], forks: "included" };
  const chip = (name) =>
    h(
      "a.chip",
      { href: address("runs", { ...filter, [name]: null }), title: "Remove this filter" },
      h("small", CHIPS[name]), h("span", said[name] ?? filter[name]), "×",
    );
  const fold = (open) => {
    form.classList.toggle("unfolded-filters", open);
    folder.setAttribute("aria-expanded", open);
  };
  const active = FOLDED.filter((name) => filter[name]).length;
  const toggle = () => fold((unfolded = !form.matches(".unfolded-filters")));
  const folder = h("button.folder", { type: "button", onclick: toggle }, dotted("Filters", active));
  const typed = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const field = (name, value, placeholder, label) =>
    h("input", { ...typed, name, value, placeholder, "aria-label": label });
  const search = field("q", filter.q?.replace(/\s+/g, " "), 'Search for words or an "exact phrase"', "Search");
  const inSteps = h("input", { type: "checkbox", name: "steps", value: 1, checked: Boolean(filter.steps) });
  // A field has one line. A comment would swallow the lines after it, but not one inside a string.
  const condition = filter.where?.replace(/('[^']*')|--.*\n|\n/g, (_, text) => text ?? " ");
  const form = h(
    "form.filters",
    {
      onsubmit: apply,
      onchange: (event) => event.target.matches("select, [type=checkbox]") && apply(event),
      onkeydown: (event) => event.key === "Escape" && form.closest("main").focus(),
    },
    h(
      "div",
      h("div.sought.grow", search, folder),
      h("label", inSteps, "in steps too"),
      chooser("outcome", "Any outcome", filter.outcome, OUTCOMES),
      CHOSEN.map((name) => chooser(name, `Any ${name}`, filter[name], choicesOf(name))),
    ),
    h(
      "div.condition",
      h("label.sql.grow", "WHERE", field("where", condition, "step_count > 20 AND tags['tenant'] = 'a'")),
      h("button.primary", "Apply"),
    ),
    kept.length > 0 && h("div", kept.map(chip)),
  );
  fold(unfolded || Boolean(found.error));
  return form;
}

/** The server's advice on a bad condition, with what to type as a link. */
function refusal(error, filter) {
  const [, cause, instead, such, example, columns] = ADVICE.exec(error.message) ?? [];
  if (!cause) return problem(error);
  const insert = (name) => () => {
    const field = document.querySelector(".filters [name=where]");
    field.setRangeText(name, field.selectionStart, field.selectionEnd, "end");
    field.focus();
  };
  const column = (name) => h("button.quiet", { onclick: insert(name), title: "Add to the condition" }, name);
  return h(
    "section.panel.advice",
    problem({ message: cause }),
    instead ? h("p", "Type this instead: ", meant(instead, filter)) : h("p", such, " ", h("code", example)),
    h("div.columns", h("span.facts", "Columns"), columns.split(", ").map(column)),
  );
}

function meant(where, filter) {
  return h("a.meant", { href: address("runs", { ...filter, where }) }, h("code", where));
}

function nothing(filter, { likelier }) {
  if (!Object.keys(filter).length) {
    return empty("No runs yet", "Record an agent, or try an example fleet:", command("runreel demo --embedded"));
  }
  const { q, steps, ...others } = filter, sought = q?.trim();
  const way = (name, query) => h("a.button", { href: address("runs", query) }, name);
  // A word may be the name of a service, a version or a flag, which have filters of their own.
  const words = sought?.split(/\s+/) ?? [];
  const asFilter = (name) => (values) => words.flatMap((word) => {
    const value = values.find((each) => each.toLowerCase() === word.toLowerCase());
    const rest = words.filter((each) => each !== word).join(" ") || null;
    return value && !filter[name] ? way(`Filter by the ${name} ${value}`, { ...filter, q: rest, [name]: value }) : [];
  });
  const filters = CHOSEN.map((name) => choicesOf(name).then(asFilter(name), () => []));
  return empty(
    "No run meets this filter",
    likelier && h("p", "Did you mean ", meant(likelier, filter), " ?"),
    sought && (steps ? "A run must show every word." : "A run must show every word. Its steps were not searched."),
    h(
      "div.ways",
      sought && !steps ? way("Search the steps too", { ...filter, steps: 1 }) : null,
      sought && Object.keys(others).length ? way("Search all runs", { q, steps }) : null,
      way("Clear the filter", {}),
    ),
    sought && later(Promise.all(filters), (ways) => ways, "div.ways"),
  );
}

/** The command, and which of the runs it cannot replay as it stands. */
function replayIt({ command: text, left_out: lacking }) {
  const names = lacking.slice(0, 5).map((name) => name ?? "runs with no service").join(", ");
  const more = lacking.length > 5 ? ` and ${count(lacking.length - 5)} more` : "";
  const note = lacking.length
    ? `It leaves out what has no agent in the settings: ${names}${more}.`
    : text.endsWith("MODULE:FUNCTION") && "Put your agent in place of MODULE:FUNCTION, or set agent in runreel.toml.";
  return h("div.replay-it", h("span", "Replay these"), command(text), note && h("p.facts", note));
}

function results(found, filter) {
  const cohort = new URLSearchParams(filter).toString() || null;
  const before = (found.page - 1) * found.page_size;
  const turn = (name, page, possible) =>
    h("a.button", { href: possible && address("runs", { ...filter, page: page > 1 && page }) }, name);
  const range = `${count(before + 1)}–${count(before + found.runs.length)}`;
  const heads = ["", "Input", "Service", "Started (UTC)", "Took", "Steps", "Cost", "Run"];
  return [
    replayIt(found),
    h(
      "section.panel",
      h(
        "table.runs",
        h("thead", h("tr", heads.map((name) => h("th", name)))),
        h("tbody", found.runs.map((run) => row(run, cohort))),
      ),
    ),
    h(
      "nav.pager",
      h("span.facts", found.runs.length ? `${range} of ${count(found.count)}` : "Past the last run"),
      turn("← Newer", Math.min(found.page - 1, Math.ceil(found.count / found.page_size)), found.page > 1),
      turn("Older →", found.page + 1, before + found.page_size < found.count),
    ),
  ];
}

/** JSON without its escapes, as the run's page shows it. It may be cut short, so it is not parsed. */
function oneLine(input) {
  const text = gist(input);
  if (!/^\s*(\{\s*"|\[\s*["{[])/.test(text ?? "")) return text;
  return text.replace(/\\(u[\da-fA-F]{4}|["\\/bfnrt])/g, (escape) => JSON.parse(`"${escape}"`));
}

function row(run, cohort) {
  const flags = (run.flag_details ?? []).filter((flag) => !run.signature?.startsWith(`${flag.rule}:`));
  const label = run.labels?.success;
  const notes = [
    run.failed && run.signature && h("span.cause", run.signature),
    flags.map((flag) => pill(flag.rule, toneOf([flag]))),
    label != null && !(run.failed && run.signature?.startsWith("label:")) && pill(`success: ${label}`),
  ];
  const asked = oneLine(run.input) || h("i", run.agent ?? "No input");
  const ms = run.started_at && run.ended_at ? new Date(run.ended_at) - new Date(run.started_at) : null;
  return h(
    "tr",
    h("td", pill(...outcome(run))),
    h("td", h("a", { href: address("run", { id: run.run_id, in: cohort }) }, asked), h("div.notes", notes)),
    h("td", run.service ?? UNKNOWN, h("span.facts", run.version)),
    h("td", moment(run.started_at)),
    h("td", duration(ms) ?? UNKNOWN),
    h("td", count(run.step_count)),
    h("td", dollars(run.cost_usd)),
    h("td", h("code", short(run.run_id))),
  );
}
