// Draws the page that the address names.

import { fill, h, onKeys, problem, visible } from "./parts/dom.js";
import { arrive, leave } from "./pages/places.js";
import { address, empty, go, noAnswer } from "./pages/site.js";

// A page promises its title and element, and perhaps its keys and what to do once it is shown.
// Its code is loaded when it is first opened, so that no page waits for the others'.
async function pageNamed(name, query) {
  const module = await import(`./pages/${name}_page.js`).catch(noAnswer);
  return module[`${name}Page`](query);
}

const main = document.querySelector("main");
main.tabIndex = -1; // it is what scrolls, so PageDown needs it to have the focus
main.style.outline = "none";
let shown, turn = 0;

async function draw() {
  const name = location.pathname.split("/").pop(), mine = ++turn;
  leave(main);
  shown = null; // a key must not act on the run that is leaving
  main.setAttribute("aria-busy", "true");
  const page = await pageNamed(name || "fleet", Object.fromEntries(new URLSearchParams(location.search))).catch(failed);
  if (mine !== turn) return;
  shown = page;
  document.title = visible(`${page.title} · runreel`);
  for (const link of document.querySelectorAll(".top nav a")) {
    link.classList.toggle("here", link.pathname.split("/").pop() === (name === "run" ? "runs" : name));
  }
  arrive(main, () => {
    fill(main, page.element).scrollTop = 0;
    page.shown?.();
  });
  main.removeAttribute("aria-busy");
}

function failed(error) {
  const again = h("button", { onclick: () => location.reload() }, "Try again"); // a failed import is remembered
  const ways = h("p.ways", again, h("a.button", { href: address("runs") }, "All runs"));
  return { title: "Error", element: h("div.page", empty("This cannot be shown", problem(error), ways)) };
}

addEventListener("popstate", draw);
addEventListener("pagehide", () => leave(main));
addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link || event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  link.focus({ preventScroll: true }); // Safari does not, and Back returns to what had the focus
  go(link.href);
});
document.getElementById("find").addEventListener("submit", (event) => {
  event.preventDefault();
  const field = event.target.firstElementChild;
  go(address("run", { id: field.value.trim() }));
  field.value = "";
  field.blur();
});

const root = document.documentElement.style;
root.colorScheme = localStorage.getItem("theme") ?? "";
document.getElementById("theme").addEventListener("click", () => {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.colorScheme = root.colorScheme && root.colorScheme !== usual ? "" : usual === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.colorScheme);
});

onKeys(() => shown?.keys);
draw();
