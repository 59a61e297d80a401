// Builds the page. Recorded text only ever becomes a text node or a plain attribute.

const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g;

/** Control characters are shown, so that they can neither hide nor reorder text. */
export function visible(text) {
  return String(text).replaceAll("\r\n", "\n").replace(UNSEEN, (mark) => {
    const code = mark.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

/** h("a.chip", {href}, "text", child). Null and false are left out, and lists are flattened. */
export function h(name, ...content) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") for (const each in value) element.style.setProperty(each, value[each]);
    else element.setAttribute(key, key === "title" ? visible(value) : value);
  }
  return fill(element, content);
}

export function fill(element, ...content) {
  const shown = content.flat(Infinity).filter((each) => each != null && each !== false);
  element.replaceChildren(...shown.map((each) => (each instanceof Node ? each : visible(each))));
  return element;
}

/** A place that is filled when the promise settles. */
export function later(promise, draw, name = "div") {
  const place = h(`${name}.loading`);
  promise
    .then((data) => fill(place, draw(data)))
    .catch((error) => fill(place, problem(error)))
    .finally(() => place.classList.remove("loading"));
  return place;
}

export function problem(error) {
  return h("p.problem", { role: "alert" }, error.message);
}

export function pill(text, tone) {
  return h("span.pill", { "data-tone": tone }, text);
}

/** Calls the action of a pressed key, unless the person is typing. */
export function onKeys(actions) {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.closest?.("input, textarea, select")) return;
    const action = actions()?.get(event.key);
    if (!action) return;
    event.preventDefault();
    action(event);
  });
}
