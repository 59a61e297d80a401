// Draws the run that the HTML file holds.

import { fill, onKeys, visible } from "./parts/dom.js";
import { runView } from "./run/run.js";

const recorded = JSON.parse(document.getElementById("recorded").textContent);
const LEFT_OUT = "This step's raw bytes and images were left out, to keep the page small.";
const view = runView(recorded.run, {
  detail: async (number) => recorded.details[number] ?? Promise.reject(new Error(LEFT_OUT)),
});
document.title = visible(`Run ${recorded.run.run_id}`);
fill(document.querySelector("main"), view.element);
view.open();
onKeys(() => view.keys);
