// Numbers and times as people read them. Times are UTC, as in the tables and the terminal.

export const UNKNOWN = "–";
const GROUPED = new Intl.NumberFormat("en");

export function count(number, noun) {
  if (number == null) return UNKNOWN;
  return GROUPED.format(number) + (noun ? ` ${noun}${number === 1 ? "" : "s"}` : "");
}

/** With enough digits that a rare thing does not read as zero. */
export function percent(part, whole = 1) {
  if (!whole) return UNKNOWN;
  const share = (100 * part) / whole;
  return `${share > 0 && share < 0.1 ? share.toPrecision(1) : share.toFixed(1)}%`;
}

export function dollars(cost) {
  if (cost == null) return UNKNOWN;
  if (cost >= 1000) return `$${count(Math.round(cost))}`;
  if (cost > 0 && cost < 0.0001) return "<$0.0001";
  return `$${cost.toFixed(cost >= 1 || cost === 0 ? 2 : 4)}`;
}

export function duration(ms) {
  if (ms == null || !(ms >= 0)) return null;
  if (ms < 1) return "<1 ms";
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 120e3) return `${+(ms / 1e3).toFixed(1)} s`;
  if (ms < 7200e3) return `${Math.round(ms / 60e3)} min`;
  return ms < 172800e3 ? `${+(ms / 3600e3).toFixed(1)} h` : `${Math.round(ms / 86400e3)} days`;
}

/** Of a run or a step, whose times are in microseconds. */
export function took({ started, ended }) {
  return started == null || ended == null ? null : duration((ended - started) / 1000);
}

export function moment(time, length = 19) {
  const date = new Date(time ?? NaN);
  return isNaN(date) ? UNKNOWN : date.toISOString().slice(0, length).replace("T", " ");
}

export function tokens({ input_tokens: taken, output_tokens: given }) {
  return taken == null && given == null ? null : `${count(taken)} in, ${count(given)} out`;
}

/** The end of an id, since time-ordered ids all begin alike. */
export function short(id) {
  return id.length > 14 ? id.slice(-12) : id;
}

export function dotted(...parts) {
  return parts.filter(Boolean).join(" · ");
}

/** A word and a tone for how a run went. */
export function outcome(run) {
  if (run.failed) return ["Failed", "bad"];
  return run.status === "incomplete" ? ["Incomplete", "warn"] : ["Good", "good"];
}

/** An agent's one text argument reads better without its JSON. */
export function gist(input) {
  try {
    const values = input[0] === "{" ? Object.values(JSON.parse(input)) : [];
    return values.length === 1 && typeof values[0] === "string" ? values[0] : input;
  } catch {
    return input;
  }
}
