// What replays a run, and what stands in the way.

import { h } from "../parts/dom.js";

/** `command(text)` draws a command. */
export function replaySection({ replay, uncaptured, remedies }, command) {
  const note = (...text) => h("p.note", text);
  const missed = (crossing, at) => note(h("b", "Not captured: "), crossing, `. To replay it, ${remedies[at]}.`);
  return (replay || uncaptured.length > 0) && [
    h("h2", replay?.obstacle ? "It cannot be replayed" : "Replay it"),
    replay?.obstacle && note(replay.obstacle[0].toUpperCase(), replay.obstacle.slice(1), "."),
    replay?.command && command(replay.command),
    replay?.lacks_agent && note("Name your agent's function there, or once in the setting ", h("code", "agent"), "."),
    replay?.rebuilt && note("It was imported, so its answers are rebuilt and the replay is not exact."),
    replay?.unchecked && note("The command will say if the import lacks something that it needs."),
    uncaptured.map(missed),
  ];
}
