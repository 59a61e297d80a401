// What is known of a run beside its flags: labels, a judge's reasons, and the step that `runreel why` found.
// Each is given in the shape of a flag, so that it gets a banner and a place in the conversation. It may
// also have a `footnote`, a `brief` for the timeline, and `after()`, which draws more below it.

import { h, later } from "../parts/dom.js";
import { count, dotted, moment, percent } from "../parts/format.js";

const FALSE_LABEL = /^(false|0|0\.0)$/i;
const OF_A_JUDGE = /\.(?:judge(?:\.reason|\.model|\.question)?|judged_by)$/;

/** The labels as `[name, value]`, without those that only say what a judge thought. */
export function plainLabels(labels) {
  const isJudges = (name) => OF_A_JUDGE.test(name) && Object.hasOwn(labels, `${name.replace(OF_A_JUDGE, "")}.judge`);
  return Object.entries(labels)
    .filter(([name]) => !isJudges(name))
    .map(([name, value]) => [name, labels[`${name}.judged_by`] ? `${value} (a model's)` : value]);
}

export function labelFindings({ labels }) {
  const isBad = FALSE_LABEL.test(labels.success ?? "");
  const judged = Object.keys(labels).filter((name) => name.endsWith(".judge")).map((name) => name.slice(0, -6));
  const found = judged.map((name) => {
    const of = (suffix) => labels[`${name}.judge${suffix}`], isNo = FALSE_LABEL.test(of(""));
    const counts = Object.hasOwn(labels, `${name}.judged_by`);
    const overruled = !counts && labels[name] != null && FALSE_LABEL.test(labels[name]) !== isNo;
    return {
      rule: "model's judgement",
      brief: "Judged bad by a model",
      severity: name === "success" && counts && isBad ? "failure" : "note",
      evidence: `${name}: ${isNo ? "no" : "yes"}${overruled ? " (overruled)" : ""}. ${of(".reason") ?? ""}`,
      footnote: dotted(
        `The words of the model ${of(".model") ?? "that judged"}, which may be wrong`,
        of(".question") && `It was asked: ${of(".question")}`,
        overruled && "A person's label says otherwise, and is the one that counts",
      ),
    };
  });
  if (!isBad || labels["success.judged_by"]) return found;
  const reward = labels.reward != null ? `, and its reward is ${labels.reward}` : "";
  const evidence = `It counts as failed because its label success is ${labels.success}${reward}.`;
  return [{ rule: "labelled bad", brief: "Labelled bad", severity: "failure", evidence }, ...found];
}

/** `draw(role, text)` makes a part of a card. */
export function whyFindings({ why }, source, draw) {
  if (!why) return [];
  const isSure = why.step != null, step = why.step ?? why.likeliest_step;
  const undecided = why.tried.reduce((sum, each) => sum + each.undecided, 0);
  const footnote = dotted(
    isSure ? `At least ${Math.round(100 * why.least_certainty)}% likely` : step != null && "Only a guess",
    `${count(why.forks, "fork")} by runreel why, ${moment(why.explained_at, 16)} UTC`,
    undecided > 0 && `${count(undecided)} undecided`,
    why.borrowing_forks > 0 && `${count(why.borrowing_forks)} with borrowed answers`,
    why.cut_off > 0 && `${count(why.cut_off)} more cut off`,
    why.checked_by && `checked by ${why.checked_by}`,
  );
  const fork = why.successful_fork_id, href = fork && source.compare?.(fork);
  const answer = ({ successful_answer: text }) => text != null && [
    h("h4", "In a fork that succeeded", href && h("a", { href }, "Compare with it →")),
    draw("answer", text),
  ];
  return [{
    rule: isSure ? "at fault" : step != null ? "perhaps at fault" : "no step at fault",
    severity: isSure ? "failure" : "warning",
    brief: "Outcome",
    step,
    evidence: why.reason,
    footnote,
    after: () => fork && later(source.successfulAnswer(), answer, "div.instead"),
  }];
}

/** Of one of `why.tried`. */
export function forkScore({ succeeded, failed, undecided, success_rate: rate }) {
  const decided = `${count(succeeded)} of ${count(succeeded + failed, "fork")} from here succeeded`;
  const open = undecided > 0 && `${count(undecided, "fork")} undecided`;
  return dotted(rate != null && `${decided} (${percent(rate).replace(".0%", "%")})`, open);
}
