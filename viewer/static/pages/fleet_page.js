// The fleet: rates over time, what the newest versions changed, and the clusters of failures.

import { h, later, pill } from "../parts/dom.js";
import { UNKNOWN, count, dollars, dotted, duration, moment, percent } from "../parts/format.js";
import { address, ask, choicesOf, chooser, command, empty, go, panel, switcher } from "./site.js";

const HOURS = new Map([["1h", 1], ["24h", 24], ["7d", 168], ["30d", 720]]);
const RANGES = [...[...HOURS.keys()].map((name) => [name, name]), [undefined, "All"]];
const MEASURES = new Map([
  [undefined, { name: "Failure rate", of: (bar) => bar.failures / bar.runs, say: percent }],
  ["runs", { name: "Runs", of: (bar) => bar.runs, say: count }],
  ["cost", { name: "Cost", of: (bar) => bar.cost ?? 0, say: dollars }],
]);
const TRENDS = { new: "bad", rising: "warn", falling: "good", gone: "faint" };
const CHANGES = { worse: ["Fails more", "bad"], better: ["Fails less", "good"] };
const COLOURS = 5, IN_LEGEND = 4;

export async function fleetPage(query) {
  const hours = HOURS.get(query.range);
  const since = hours && `${moment(Date.now() - hours * 3600e3, 16)}Z`.replace(" ", "T");
  const filter = { service: query.service, since };
  const fleet = await ask("fleet", filter);
  const here = (change) => address("", { ...query, ...change });
  const services = chooser("service", "All services", query.service, choicesOf("service"));
  services.addEventListener("change", () => go(here({ service: services.value || null })));
  const head = h("header.head", h("h1", "Fleet"), services, switcher(RANGES, query.range, (range) => here({ range })));
  if (!fleet.runs) return { title: "Fleet", element: h("div.page", head, nothing(hours || query.service)) };

  const causes = ask("clusters", { ...filter, all: query.all });
  const runs = (more) => runsOf({ ...filter, ...more });
  const measure = MEASURES.get(query.show) ?? MEASURES.get(undefined);
  const measures = [...MEASURES].map(([value, { name }]) => [value, name]);
  const hidden = fleet.service_count - fleet.services.length;
  const element = h(
    "div.page",
    head,
    h(
      "div.tiles",
      tile("Runs", count(fleet.runs), count(fleet.service_count, "service"), runs()),
      tile("Failure rate", percent(fleet.failures, fleet.runs), count(fleet.failures, "failed run"), runs({ outcome: "failed" })),
      tile("Cost", dollars(fleet.cost), costNote(fleet), runs({ where: fleet.priced ? "cost_usd IS NOT NULL" : null })),
      later(ask("pipeline"), lagTile, "div.slot"),
    ),
    h(
      "div.split",
      panel(
        "Over time",
        [h("span.facts", `${duration(fleet.width)} a bar`), switcher(measures, query.show, (show) => here({ show }))],
        axis(fleet),
        fleet.services.map((service) => serviceRow(service, fleet, measure, runs)),
        hidden > 0 && h("p.foot", `${count(hidden, "more service")} with fewer failures: choose one above.`),
      ),
      h(
        "div",
        panel("Clusters", h("span.facts", "failures by cause, new ones first"), later(causes, (found) => clusters(found, since, here))),
        panel("Since the last version", null, later(causes, (found) => releases(fleet, found.debuts, since, runs))),
      ),
    ),
  );
  return { title: "Fleet", element };
}

/** A run with no service or version is found by SQL, since a missing filter means any. */
function runsOf(filter) {
  const absent = ["service", "version"].filter((name) => filter[name] === null);
  const where = absent.map((name) => `${name} IS NULL`).join(" AND ") || filter.where;
  return address("runs", { ...filter, where });
}

function nothing(filtered) {
  if (filtered) return empty("No runs here", "No run of this service began in this period.", h("a.button", { href: address("") }, "Show everything"));
  return empty(
    "No runs yet",
    "Call runreel.init(), put @runreel.agent on your agent's function, and run it. Or fill the warehouse with an example fleet, and load this page again:",
    command("runreel demo --embedded"),
  );
}

function tile(name, figure, note, href, tone) {
  return h("a.tile", { href, "data-tone": tone }, h("span", name), h("strong", figure), h("small", { title: note }, note));
}

function costNote({ cost, priced, runs }) {
  if (!priced) return "no run has a known price";
  return dotted(`${dollars(cost / priced)} a run`, priced < runs && `${percent(priced, runs)} priced`);
}

function lagTile({ jobs, unknown, spooled }) {
  if (unknown) return tile("Pipeline lag", "Unknown", unknown, null, "warn");
  if (!jobs) return tile("Pipeline lag", "None", `embedded, ${count(spooled, "byte")} in the spool`);
  const idle = jobs.some((job) => !job.workers);
  const each = jobs.map(({ job, messages, workers }) => `${job} ${workers ? count(messages) : "is not running"}`);
  const behind = jobs.reduce((sum, job) => sum + job.messages, 0);
  return tile("Pipeline lag", count(behind, "message"), dotted(...each), null, idle && "bad");
}

function serviceRow(own, fleet, measure, runs) {
  const { service } = own;
  const newest = own.versions.toReversed();
  const ranks = new Map(newest.map(({ version }, at) => [version, at]));
  const colour = (version) => ({ "--series": `var(--series-${ranks.get(version) % COLOURS})` });
  const most = own.bars.reduce((high, bar) => Math.max(high, measure.of(bar)), 0);
  const draw = (bar) => {
    const from = fleet.start + bar.slot * fleet.width;
    const [since, until] = [from, from + fleet.width].map((time) => new Date(time).toISOString());
    const outcome = measure === MEASURES.get(undefined) && bar.failures > 0 && "failed";
    const title = `${dotted(moment(from), bar.version)}\n${count(bar.failures)} of ${count(bar.runs, "run")} failed (${percent(bar.failures, bar.runs)})${bar.priced ? `\n${dollars(bar.cost)}` : ""}`;
    const style = { ...colour(bar.version), "--height": `${most ? (100 * measure.of(bar)) / most : 0}%` };
    return h("a.bar", { href: runs({ service, version: bar.version, since, until, outcome }), title, style });
  };
  const slots = [...Map.groupBy(own.bars, (bar) => bar.slot)].sort(([a], [b]) => a - b).map(([slot, bars]) =>
    h("div", { style: { "grid-column": slot + 1 } }, bars.map(draw)),
  );
  const legend = newest.slice(0, IN_LEGEND).map(({ version, failures, runs: total }) =>
    h("a", { href: runs({ service, version }), style: colour(version) }, h("i"), h("span", version ?? "no version"), h("b", percent(failures, total))),
  );
  return h(
    "div.service",
    h(
      "div.who",
      h("a.name", { href: runs({ service }) }, service ?? "No service"),
      h("a.rate", { href: runs({ service, outcome: "failed" }) }, percent(own.failures, own.runs), h("small", " failed")),
      h("span.facts", dotted(count(own.runs, "run"), own.priced && dollars(own.cost))),
      h("span.scale", most > 0 && `highest ${measure.say(most)}`),
    ),
    h("div.bars", { style: { "--slots": fleet.slots } }, slots),
    h("div.legend", legend),
  );
}

function axis({ start, width, slots }) {
  const length = width >= 86400e3 ? 10 : width >= 60e3 ? 16 : 19;
  const times = [0, 0.5, 1].map((share) => moment(start + share * width * slots, length));
  return h("div.axis", times.map((time, at) => h("span", time, at === 2 && " UTC")));
}

function clusters(found, since, here) {
  if (!found.count) return empty("No run has failed", "Failures will gather here by cause.");
  const row = (each) =>
    h(
      "a.cluster",
      { href: address("runs", { cluster: each.cluster, since }) },
      h("span.signature", each.signature ?? UNKNOWN),
      h("strong", count(each.runs)),
      h("span.facts", each.trend && pill(each.trend, TRENDS[each.trend]), dotted(each.service, each.last_seen && `last seen ${moment(each.last_seen, 16)}`)),
    );
  const all = h("a", { href: here({ all: 1 }) }, `Show all ${count(found.count)}`);
  return [found.clusters.map(row), found.count > found.clusters.length && h("p.foot", all)];
}

function releases(fleet, debuts, since, runs) {
  const released = fleet.services.filter((each) => each.release);
  if (!released.length) {
    return empty("One version so far", "When a service has run two, this shows whether the newer fails more, and in what new ways. Name each with runreel.init(version=…).");
  }
  return released.map(({ service, release: { before, after, change } }) => {
    const side = ({ version, failures, runs: total }) =>
      h("a", { href: runs({ service, version }) }, h("span", version), " ", h("b", percent(failures, total)));
    const fresh = debuts.filter((each) => each.service === service && each.versions[0] === after.version);
    const cause = (each) =>
      h("a.debut", { href: address("runs", { cluster: each.cluster, since }) }, h("span.signature", each.signature), h("strong", count(each.runs)));
    return h(
      "div.release",
      h("header", h("h3", service), pill(...(CHANGES[change] ?? ["Within chance"]))),
      h("p.sides", side(before), " → ", side(after)),
      fresh.length ? [h("h4", "New causes"), fresh.map(cause)] : h("p.facts", "No new cause of failure."),
    );
  });
}
