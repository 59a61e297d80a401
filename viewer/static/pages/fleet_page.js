// The fleet: rates over time, what the newest versions changed, and the clusters of failures.

import { fill, h, later, pill } from "../parts/dom.js";
import { count, dollars, dotted, duration, moment, percent } from "../parts/format.js";
import { clusterList, returnedNotice } from "./fleet_causes.js";
import { releaseList } from "./fleet_releases.js";
import { coveragePanel } from "./coverage.js";
import { address, ask, choicesOf, chooser, command, empty, go, panel, switcher } from "./site.js";

const HOURS = new Map([["1h", 1], ["24h", 24], ["7d", 168], ["30d", 720]]);
const RANGES = [...[...HOURS.keys()].map((name) => [name, name]), [undefined, "All"]];
const MEASURES = new Map([
  [undefined, { name: "Failure rate", of: (bar) => bar.failures / bar.runs, say: percent }],
  ["runs", { name: "Runs", of: (bar) => bar.runs, say: count }],
  ["cost", { name: "Cost", of: (bar) => bar.cost ?? 0, say: dollars }],
]);
const COLOURS = 5, IN_LEGEND = 4;

export async function fleetPage(query) {
  const hours = HOURS.get(query.range);
  const since = hours && `${moment(Date.now() - hours * 3600e3, 16)}Z`.replace(" ", "T");
  const filter = { service: query.service, since };
  const askCauses = () => ask("clusters", { ...filter, all: query.all });
  const asked = ask("fleet", filter), firstCauses = askCauses(), coverage = coveragePanel(filter);
  firstCauses.catch(() => {}); // its places will say what went wrong
  const fleet = await asked;
  const here = (change) => address("", { ...query, ...change });
  const services = chooser("service", "All services", query.service, choicesOf("service"));
  services.addEventListener("change", () => go(here({ service: services.value || null })));
  const head = h("header.head", h("h1", "Fleet"), services, switcher(RANGES, query.range, (range) => here({ range })));
  if (!fleet.runs) {
    const notice = later(firstCauses, ({ returned }) => returnedNotice(returned), "div.returns");
    return { title: "Fleet", element: h("div.page", head, notice, nothing(hours || query.service)) };
  }

  const runs = (more) => runsOf({ ...filter, ...more });
  const measure = MEASURES.get(query.show) ?? MEASURES.get(undefined);
  const measures = [...MEASURES].map(([value, { name }]) => [value, name]);
  const measured = switcher(measures, query.show, (show) => here({ show }));
  const failed = count(fleet.failures, "failed run");
  const causes = causePlaces(fleet, firstCauses, askCauses, { since, showAll: here({ all: 1 }) });
  const element = h(
    "div.page",
    head,
    causes.notice,
    h(
      "div.tiles",
      tile("Runs", count(fleet.runs), count(fleet.service_count, "service"), runs()),
      tile("Failure rate", percent(fleet.failures, fleet.runs), failed, runs({ outcome: "failed" })),
      tile("Cost", dollars(fleet.cost), costNote(fleet), runs({ where: fleet.priced ? "cost_usd IS NOT NULL" : null })),
      later(ask("pipeline"), lagTile, "div.slot"),
    ),
    h(
      "div.split",
      h(
        "div",
        panel(
          "Over time",
          [h("span.facts", `${duration(fleet.width)} a bar`), measured],
          axis(fleet),
          fleet.services.map((service) => serviceRow(service, fleet, measure, runs, since)),
          leftOut(fleet, runs),
        ),
        coverage,
      ),
      h(
        "div",
        panel("Clusters", h("span.facts", "failures by cause, new ones first"), causes.list),
        panel("Since the last version", hours && h("span.facts", "all its runs, in any period"), causes.releases),
      ),
    ),
  );
  return { title: "Fleet", element };
}

/** The three places that show causes. A mark draws them again, and leaves the rest of the page as it is. */
function causePlaces(fleet, first, askAgain, links) {
  const notice = h("div.returns");
  const versionsOf = (name) => fleet.services.find(({ service }) => service === name)?.versions ?? [];
  const drawList = (found) => {
    fill(notice, returnedNotice(found.returned));
    return clusterList(found, { ...links, versionsOf, refresh });
  };
  const drawReleases = (found) => releaseList(fleet.releases, found.debuts, runsOf);
  async function refresh() {
    const found = await askAgain();
    fill(list, drawList(found));
    fill(releases, drawReleases(found));
  }
  const list = later(first, drawList), releases = later(first, drawReleases);
  return { notice, list, releases };
}

function leftOut({ services, service_count: all, worst_left_out: worst }, runs) {
  if (all === services.length) return null;
  const rate = worst && `${worst.service ?? "No service"}, at ${percent(worst.failures, worst.runs)}`;
  const link = worst && h("a", { href: runs({ service: worst.service, outcome: "failed" }) }, rate);
  const more = `${count(all - services.length, "more service")}: choose one above.`;
  return h("p.foot", more, link && [" The worst failure rate there is that of ", link, "."]);
}

/** A run with no service or version is found by SQL, since a missing filter means any. */
function runsOf(filter) {
  const absent = ["service", "version"].filter((name) => filter[name] === null);
  const where = absent.map((name) => `${name} IS NULL`).join(" AND ") || filter.where;
  return address("runs", { ...filter, where });
}

function nothing(filtered) {
  const everything = h("a.button", { href: address("") }, "Show everything");
  if (filtered) return empty("No runs here", "No run of this service began in this period.", everything);
  return empty(
    "No runs yet",
    "Call runreel.init(), put @runreel.agent on your agent's function, and run it. "
      + "Or fill the warehouse with an example fleet, and load this page again:",
    command("runreel demo --embedded"),
  );
}

function tile(name, figure, note, href, tone) {
  const parts = [h("span", name), h("strong", figure), h("small", { title: note }, note)];
  return h("a.tile", { href, "data-tone": tone }, parts);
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

function serviceRow(own, fleet, measure, runs, periodBegins) {
  const { service } = own;
  const newest = own.versions.toReversed();
  const ranks = new Map(newest.map(({ version }, at) => [version, at]));
  const colour = (version) => ({ "--series": `var(--series-${ranks.get(version) % COLOURS})` });
  const most = own.bars.reduce((high, bar) => Math.max(high, measure.of(bar)), 0);
  const draw = (bar) => {
    const from = fleet.start + bar.slot * fleet.width;
    // The first bar may begin before the period, and counts only the runs in it.
    const counted = periodBegins ? Math.max(from, Date.parse(periodBegins)) : from;
    const [since, until] = [counted, from + fleet.width].map((time) => new Date(time).toISOString());
    const outcome = measure === MEASURES.get(undefined) && bar.failures > 0 && "failed";
    const failed = `${count(bar.failures)} of ${count(bar.runs, "run")} failed (${percent(bar.failures, bar.runs)})`;
    const title = `${dotted(moment(from), bar.version)}\n${failed}${bar.priced ? `\n${dollars(bar.cost)}` : ""}`;
    const style = { ...colour(bar.version), "--height": `${most ? (100 * measure.of(bar)) / most : 0}%` };
    return h("a.bar", { href: runs({ service, version: bar.version, since, until, outcome }), title, style });
  };
  const slots = [...Map.groupBy(own.bars, (bar) => bar.slot)].sort(([a], [b]) => a - b).map(([slot, bars]) =>
    h("div", { style: { "grid-column": slot + 1 } }, bars.map(draw)),
  );
  const rate = [percent(own.failures, own.runs), h("small", " failed")];
  const legend = newest.slice(0, IN_LEGEND).map(({ version, failures, runs: total }) => {
    const link = { href: runs({ service, version }), style: colour(version) };
    return h("a", link, h("i"), h("span", version ?? "no version"), h("b", percent(failures, total)));
  });
  return h(
    "div.service",
    h(
      "div.who",
      h("a.name", { href: runs({ service }) }, service ?? "No service"),
      h("a.rate", { href: runs({ service, outcome: "failed" }) }, rate),
      h("span.facts", dotted(count(own.runs, "run"), own.priced && dollars(own.cost))),
      own.release?.change === "worse" && !own.release.stopped && pill(`Worse in ${own.release.after.version}`, "bad"),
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
