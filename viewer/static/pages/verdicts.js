// A replay's verdict as a person should read it: a failure that is reproduced has not passed.

import { pill } from "../parts/dom.js";
import { verdictTone } from "./site.js";

/** Of a row of `replays`, or of a count of rows that says `still_fails`. */
export function replayWords({ verdict, failed, still_fails: stillFails }) {
  if (!(stillFails ?? failed) || !["reproduced", "changed"].includes(verdict)) return [verdict, verdictTone(verdict)];
  return [verdict === "changed" ? "changed, still failing" : "still failing", "bad"];
}

export function replayPill(replay) {
  return pill(...replayWords(replay));
}
