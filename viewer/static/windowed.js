// A long list of which only the part near the screen is in the page.

import { fill, h } from "./dom.js";

const WHOLE_UP_TO = 200; // so that the browser's own search finds everything in a usual run

/** `draw(index)` makes an item, of about `height` pixels. They come and go `size` at a time. */
export function windowed(scroller, length, draw, height, size) {
  const chunks = Array.from({ length: Math.ceil(length / size) }, (_, at) => {
    const items = Math.min(size, length - at * size);
    const chunk = h("div.chunk", { style: { height: `${items * height}px` } });
    return Object.assign(chunk, { first: at * size, items });
  });
  const mount = (chunk) => {
    if (!chunk || chunk.firstChild) return;
    fill(chunk, Array.from({ length: chunk.items }, (_, at) => draw(chunk.first + at)));
    chunk.style.height = "";
  };
  const watch = (entries) => {
    for (const { target, isIntersecting, boundingClientRect } of entries) {
      if (isIntersecting) mount(target);
      else if (target.firstChild && !target.touched) {
        target.style.height = `${boundingClientRect.height}px`;
        fill(target);
      }
    }
  };
  if (length <= WHOLE_UP_TO) chunks.forEach(mount);
  else {
    const observer = new IntersectionObserver(watch, { root: scroller, rootMargin: "500px 0px" });
    for (const chunk of chunks) {
      observer.observe(chunk);
      chunk.addEventListener("click", () => (chunk.touched = true)); // what was opened stays open
    }
  }
  scroller.append(...chunks);

  const item = (index) => chunks[Math.floor(index / size)]?.children[index % size];
  /** Not by scrollIntoView, which would also scroll the notebook around the page. */
  const reveal = (index) => {
    for (const near of [-1, 0, 1]) mount(chunks[Math.floor(index / size) + near]);
    const box = item(index).getBoundingClientRect(), frame = scroller.getBoundingClientRect();
    if (box.top < frame.top || box.bottom > frame.bottom) {
      const margin = Math.max((frame.height - box.height) / 2, 8);
      scroller.scrollTop += box.top - frame.top - margin;
    }
  };
  return { item, reveal };
}
