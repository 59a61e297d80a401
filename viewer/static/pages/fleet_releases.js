// What each service's newest version changed: its failure rate, its new causes, and whether it still runs.

import { h, pill } from "../parts/dom.js";
import { count, moment, percent } from "../parts/format.js";
import { called, folded, statePill } from "./fleet_causes.js";
import { address, empty } from "./site.js";

const CHANGES = { worse: ["Fails more", "bad"], better: ["Fails less", "good"] };
const WHILE_IT_RAN = { worse: " It failed more while it ran.", better: " It failed less while it ran." };
const RELEASES = 6, DEBUTS = 5;

/** Every release with bad news is in view. `runsOf(filter)` is the address of a list. */
export function releaseList(releases, debuts, runsOf) {
  if (!releases.length) {
    const what = "When a service has run two, this shows whether the newer fails more, and in what new ways.";
    return empty("One version so far", `${what} Name each with runreel.init(version=…).`);
  }
  const fresh = Map.groupBy(debuts, (each) => each.service);
  const hasNews = ({ service, change, stopped }) => change === "worse" || stopped || fresh.has(service);
  const news = releases.filter(hasNews), ordered = [...news, ...releases.filter((each) => !hasNews(each))];
  const more = (rest) => h("summary.foot", `${count(rest.length, "more service")}, none of them worse`);
  const draw = (each) => release(each, fresh.get(each.service) ?? [], runsOf);
  return folded(ordered, Math.max(RELEASES, news.length), more, draw);
}

function release({ service, before, after, change, stopped }, fresh, runsOf) {
  const side = ({ version, failures, runs }) => {
    const link = { href: runsOf({ service, version }), title: `${count(failures)} of ${count(runs, "run")} failed` };
    return h("a", link, h("span", version), " ", h("b", percent(failures, runs)));
  };
  const cause = (each) =>
    h(
      "a.debut",
      { href: address("runs", { cluster: each.cluster }) },
      h("span", called(each), statePill(each)),
      h("strong", count(each.runs)),
    );
  const more = (rest) => h("summary", `${count(rest.length)} more`);
  const verdict = stopped ? ["Stopped", "warn"] : (CHANGES[change] ?? ["Within chance"]);
  return h(
    "div.release",
    h("header", h("h3", service ?? "No service"), pill(...verdict)),
    h("p.sides", side(before), " → ", side(after)),
    stopped && h("p.facts", stop(after.version, stopped), WHILE_IT_RAN[change]),
    fresh.length > 0 && [h("h4", count(fresh.length, "new cause")), folded(fresh, DEBUTS, more, cause)],
    !fresh.length && h("p.facts", "No new cause of failure."),
  );
}

function stop(version, { last_ran: last, runs_since: runs, running }) {
  return `${version} stopped at ${moment(last, 16)}. Older versions have had ${count(runs, "run")} since, `
    + `and ${running} ran last.`;
}
