// Recorded text: prose as it is, JSON indented and coloured, and long text folded.

import { fill, h } from "./dom.js";

const FOLD_CHARACTERS = 1100, FOLD_LINES = 14, ONE_LINE = 90, COLOURED = 30000;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;
const CLIPPED = /… \[[\d,]+ more characters\]$/;

/** `more`, if given, fetches the text again unclipped. `lines` is how many show while folded. */
export function textBlock(text, { code = false, lines = FOLD_LINES, more } = {}) {
  const block = h("div.text");
  const draw = (source, folded) => {
    const indented = indentedJson(source);
    const whole = indented ?? source;
    const head = whole.slice(0, (FOLD_CHARACTERS * lines) / FOLD_LINES).split("\n", lines).join("\n");
    const cut = folded && whole.length - head.length > 60;
    const shown = cut ? `${head}…` : whole;
    const clipped = folded && more && CLIPPED.test(source.slice(-40));
    const unfold = async () => draw(clipped ? await more().catch(() => source) : source, false);
    fill(
      block,
      indented == null && !code
        ? h("p.prose", shown === "" ? h("i", "empty") : shown)
        : h("pre", indented != null && shown.length < COLOURED ? coloured(shown) : shown),
      (cut || clipped) && h("button.more", { onclick: unfold }, "Show all"),
    );
  };
  draw(text, true);
  return block;
}

/** Lines that start with "-" are the first side's, and those with "+" the second's. */
export function diffBlock(lines) {
  const side = (line) => ({ "- ": "old", "+ ": "new" })[line.trimStart().slice(0, 2)];
  return h("pre.diff", lines.map((line) => h("span", { "data-side": side(line) }, line.trim())));
}

export function pictures(addresses) {
  const raster = addresses.filter((each) => /^data:image\/(png|jpeg|gif|webp);base64,/.test(each));
  const zoom = (event) => event.target.classList.toggle("whole");
  return raster.map((src) => h("img.picture", { src, alt: "A recorded image", onclick: zoom }));
}

/** From the text's own tokens: parsing would round large numbers and drop repeated keys. */
function indentedJson(text) {
  if (!/^\s*[{[]/.test(text)) return null;
  try {
    JSON.parse(text);
    const flat = text.length <= ONE_LINE;
    let depth = 0;
    const newline = (gap) => (flat ? gap : `\n${"  ".repeat(Math.min(depth, 24))}`);
    const spaced = text.match(JSON_TOKEN).map((token) => {
      if (token === "{" || token === "[") return depth++, token + newline("");
      if (token === "}" || token === "]") return depth--, newline("") + token;
      return token === "," ? token + newline(" ") : token === ":" ? ": " : token;
    });
    return spaced.join("");
  } catch {
    return null;
  }
}

function coloured(json) {
  const pieces = json.split(/("[^"\\]*(?:\\.[^"\\]*)*(?:"|$))/);
  return pieces.map((piece, at) =>
    at % 2 ? h(pieces[at + 1][0] === ":" ? "span.key" : "span.string", piece) : piece,
  );
}
