// A long list of which only the part near the screen is in the page.

import { fill, h } from "./dom.js";

const WHOLE_UP_TO = 200; // so that the browser's own search finds everything in a usual run
const AHEAD = 500; // pixels

/** `draw(index)` makes an item, of about `height` pixels. They come and go `size` at a time. */
export function windowed(scroller, length, draw, height, size) {
  const chunks = Array.from({ length: Math.ceil(length / size) }, (_, at) => {
    const items = Math.min(size, length - at * size);
    const chunk = h("div.chunk", { style: { height: `${items * height}px` } });
    return Object.assign(chunk, { first: at * size, items });
  });
  const mounted = new Set();
  const mount = (chunk) => {
    if (!chunk || mounted.has(chunk)) return;
    mounted.add(chunk);
    fill(chunk, Array.from({ length: chunk.items }, (_, at) => draw(chunk.first + at)));
    chunk.style.height = "";
  };
  /** By bisection: an IntersectionObserver would measure every chunk in every frame. */
  const firstBelow = (y) => {
    let low = 0, high = chunks.length - 1;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (chunks[middle].getBoundingClientRect().bottom > y) high = middle;
      else low = middle + 1;
    }
    return low;
  };
  const follow = () => {
    if (!scroller.isConnected) return;
    const { top, bottom } = paneOf(scroller).getBoundingClientRect();
    const near = chunks.slice(firstBelow(top - AHEAD), firstBelow(bottom + AHEAD) + 1);
    const far = [...mounted].filter((chunk) => !near.includes(chunk) && !chunk.touched);
    for (const [chunk, box] of far.map((each) => [each, each.getBoundingClientRect()])) {
      fill(chunk).style.height = `${box.height}px`;
      mounted.delete(chunk);
    }
    // Items that are shorter than expected bring more into view.
    if (near.some((chunk) => !mounted.has(chunk))) requestAnimationFrame(follow);
    near.forEach(mount);
  };
  if (length <= WHOLE_UP_TO) chunks.forEach(mount);
  else {
    mount(chunks[0]);
    // On a phone it is the page that scrolls, and that outlives the list.
    const onScroll = ({ target }) => {
      if (!scroller.isConnected) removeEventListener("scroll", onScroll, true);
      else if (target !== scroller && target.contains(scroller)) follow();
    };
    scroller.addEventListener("scroll", follow);
    new ResizeObserver(() => {
      if (scroller.isConnected) addEventListener("scroll", onScroll, true);
      requestAnimationFrame(follow); // later, since mounting may change this very size
    }).observe(scroller);
    // What was opened stays open.
    for (const chunk of chunks) chunk.addEventListener("click", () => (chunk.touched = true));
  }
  scroller.append(...chunks);

  const item = (index) => chunks[Math.floor(index / size)]?.children[index % size];
  const reveal = (index) => {
    for (const near of [-1, 0, 1]) mount(chunks[Math.floor(index / size) + near]);
    bringIntoView(item(index));
  };
  return { item, reveal };
}

/**
 * Centres an element that is not wholly in view. A tall one begins `gap` pixels from the top.
 * Not by scrollIntoView, which would also scroll the notebook around the page.
 */
export function bringIntoView(element, gap = 8) {
  const pane = paneOf(element.parentElement);
  const box = element.getBoundingClientRect(), frame = pane.getBoundingClientRect();
  if (box.top < frame.top || box.bottom > frame.bottom) {
    pane.scrollTop += box.top - frame.top - Math.max((frame.height - box.height) / 2, gap);
  }
}

/** The element, or the nearest around it, that scrolls. */
function paneOf(element) {
  const scrolls = getComputedStyle(element).overflowY === "auto";
  return scrolls || !element.parentElement ? element : paneOf(element.parentElement);
}
