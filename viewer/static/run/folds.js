// Background steps that follow one another, shown as one line.

import { count } from "../parts/format.js";

const FOLD_NAMES = 3;

/** The steps in order, with `{ number, folded }` in the place of those that are folded. */
export function foldedSteps(run, flagsAt) {
  const shown = [];
  for (const step of run.steps) {
    const folds = step.background && step.error == null && !flagsAt(step.number).length;
    if (!folds) shown.push(step);
    else if (shown.at(-1)?.folded) shown.at(-1).folded.push(step);
    else shown.push({ number: step.number, kind: "value", folded: [step] });
  }
  for (const fold of shown.filter((each) => each.folded)) {
    fold.name = count(fold.folded.length, "background step");
    fold.started = fold.folded[0].started;
    fold.ended = fold.folded.at(-1).ended;
  }
  return shown;
}

/** Its commonest names, such as "query ×5, open". */
export function namesIn(fold) {
  const groups = [...Map.groupBy(fold.folded, (step) => step.name)];
  groups.sort(([, a], [, b]) => b.length - a.length);
  const named = groups.map(([name, all]) => (all.length > 1 ? `${name} ×${all.length}` : name));
  return [...named.slice(0, FOLD_NAMES), ...(named.length > FOLD_NAMES ? ["…"] : [])].join(", ");
}
