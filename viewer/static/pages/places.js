// Keeps a person's place, which is lost whenever a page is drawn anew: how far it is scrolled, and what has the focus.
// A browser would do so itself, if the window scrolled and not `main`, and if pages were not drawn by script.

const STORE = "places", MOST = 200;
const CONTROLS = "select, [type=checkbox], .switcher a"; // these draw the same page again
const INTERRUPTIONS = ["wheel", "touchstart", "keydown", "pointerdown"];
const places = new Map(stored()); // by the history's entry
let entry, drawnAt, stopFollowing;

/** Notes the place in the page that is still on the screen. */
export function leave(main) {
  if (!entry) return;
  stopFollowing?.();
  places.delete(entry);
  places.set(entry, placeIn(main));
  entry = null; // what happens while the next page loads belongs to neither
  try {
    sessionStorage.setItem(STORE, JSON.stringify([...places].slice(-MOST)));
  } catch {} // then a place lasts until the page is loaded again
}

/** Calls `draw`, and puts the person where they were: on Back, Forward and reload, or after using a control. */
export function arrive(main, draw) {
  const before = drawnAt, used = document.activeElement;
  const stays = before?.pathname === location.pathname && main.contains(used) && used.matches(CONTROLS);
  const place = places.get(history.state?.entry) ?? (stays ? placeIn(main) : null);
  entry = history.state?.entry ?? `${Date.now()}.${Math.random()}`;
  history.replaceState({ ...history.state, entry }, "");
  drawnAt = new URL(location.href);
  draw();
  if (document.activeElement.matches("body, .top a")) main.focus({ preventScroll: true });
  if (place) return follow(main, place);
  // A list that is opened from one of its runs shows that run.
  const id = before?.pathname.endsWith("/run") && before.searchParams.get("id");
  const row = id && rowsOf(main).find((link) => new URL(link.href).searchParams.get("id") === id);
  if (!row) return;
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "center" });
}

function stored() {
  try {
    return JSON.parse(sessionStorage.getItem(STORE)) ?? [];
  } catch {
    return [];
  }
}

function rowsOf(main) {
  return [...main.querySelectorAll("tbody a[href]")];
}

/** What an element is known by in the next drawing. A field of text is not: keys would then go into it. */
function nameOf(element) {
  if (element.matches(".switcher a")) return `switch ${element.textContent}`;
  if (element.matches("a[href]")) return `link ${element.getAttribute("href")}`;
  return element.matches(CONTROLS) ? `control ${element.name}` : null;
}

function named(main, name) {
  return [...main.querySelectorAll(`a[href], ${CONTROLS}`)].filter((each) => nameOf(each) === name);
}

function placeIn(main) {
  const focused = document.activeElement, name = main.contains(focused) && nameOf(focused);
  if (!name) return { scroll: main.scrollTop };
  const { top } = focused.getBoundingClientRect(), seen = top >= 0 && top < innerHeight;
  const [nth, row] = [named(main, name), rowsOf(main)].map((all) => all.indexOf(focused));
  return { scroll: main.scrollTop, name, nth, row, top: seen ? top : null };
}

/** Parts of a page come late and move the rest, so the place is held until they are in, or the person acts. */
function follow(main, place) {
  const placed = main.scrollTop > 0; // a run's page goes to the step in its address
  const restore = () => {
    // A run that has left the list, such as by a label, gives its place to the next.
    const rows = rowsOf(main), next = rows[Math.min(place.row, rows.length - 1)];
    const target = place.name && (named(main, place.name)[place.nth] ?? next);
    if (!placed) main.scrollTop = place.scroll;
    target?.focus({ preventScroll: true });
    if (target && place.top != null) main.scrollTop += target.getBoundingClientRect().top - place.top;
    if (!main.querySelector(".loading")) stopFollowing();
  };
  const changes = new MutationObserver(restore), listening = new AbortController();
  stopFollowing = () => (changes.disconnect(), listening.abort());
  changes.observe(main, { subtree: true, childList: true, attributeFilter: ["class"] });
  for (const kind of INTERRUPTIONS) addEventListener(kind, stopFollowing, { signal: listening.signal, passive: true });
  restore();
}
