// Background steps that follow one another, shown as one line.

import { count } from "../parts/format.js";

const FOLD_NAMES = 3, FOLD_TITLES = 12;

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
    fold.troubles = [...new Set(fold.folded.map((step) => step.trouble).filter(Boolean))];
    fold.started = fold.folded[0].started;
    fold.ended = fold.folded.at(-1).ended;
  }
  return shown;
}

/** What its steps were about, in order, or if they do not say, their commonest names: "query ×5, open". */
export function namesIn(fold) {
  const titles = [...new Set(fold.folded.map((step) => step.title).filter(Boolean))];
  if (titles.length) return [...titles.slice(0, FOLD_TITLES), ...(titles[FOLD_TITLES] ? ["…"] : [])].join("  ·  ");
  const groups = [...Map.groupBy(fold.folded, (step) => step.name)];
  groups.sort(([, a], [, b]) => b.length - a.length);
  const named = groups.map(([name, all]) => (all.length > 1 ? `${name} ×${all.length}` : name));
  return [...named.slice(0, FOLD_NAMES), ...(named.length > FOLD_NAMES ? ["…"] : [])].join(", ");
}
