// Recorded text: prose as it is, code as code, JSON indented and coloured, and long text folded.

import { fill, h } from "./dom.js";
import { jsonPieces } from "./json.js";

const FOLD_CHARACTERS = 1100, FOLD_LINES = 14, WORTH_FOLDING = 60, COLOURED = 3000; // pieces or lines
const CUT_END = /… \[[\d,]+ more [\w, ]+\]$/;
const PATCH = /^(?:diff --git |--- \S.*\n\+\+\+ \S|@@ -\d.* @@|\*\*\* Begin Patch)/;
const PATCH_WITHIN = new RegExp(PATCH.source, "m");
const FENCED = /(^```.*\n[^]*?(?:^```$|(?![^])))/m;
const EDIT_SIDE = /^(old|new)_?(?:str|string|text|content)$/i;

/**
 * `more`, if given, fetches the text again with less of it cut, and `rest` says how to get what is still missing.
 * `lines` is how many show while folded. `exact` keeps the escapes of JSON.
 */
export function textBlock(text, { code = false, exact = false, lines = FOLD_LINES, more, rest } = {}) {
  const block = h("div.text");
  const draw = (source, folded) => {
    const cutMark = source.slice(-80).match(CUT_END)?.[0] ?? "";
    const body = source.slice(0, source.length - cutMark.length).replaceAll("\r\n", "\n");
    const json = jsonPieces(body, { isCut: cutMark !== "", exact });
    const isPatch = !json && !exact && (code ? PATCH_WITHIN.test(body) : PATCH.test(body.trimStart()));
    const whole = json ?? [{ kind: isPatch ? "patch" : code ? null : "prose", text: body }];
    const head = folded && headOf(whole, lines);
    const shown = [drawnPieces(head || whole), cutMark && !head && h("span.cut", cutMark)];
    const canFetch = folded && more && cutMark !== "";
    const unfold = async () => draw(canFetch ? await more().catch(() => source) : source, false);
    fill(
      block,
      json || code || isPatch ? h("pre", shown) : h("p.prose", source === "" ? h("i", "empty") : shown),
      head || canFetch
        ? h("button.more", { onclick: unfold }, "Show all")
        : cutMark !== "" && h("p.absent", rest ?? "The run's own page has more of it."),
    );
  };
  draw(text, true);
  return block;
}

/** The pieces that fill the first lines, or null if little else follows. */
function headOf(pieces, lines) {
  let characters = (FOLD_CHARACTERS * lines) / FOLD_LINES;
  const head = [];
  for (const [at, piece] of pieces.entries()) {
    const kept = piece.text.slice(0, characters).split("\n", lines), text = kept.join("\n");
    if (text.length < piece.text.length) {
      const left = pieces.slice(at).reduce((sum, each) => sum + each.text.length, -text.length);
      return left > WORTH_FOLDING ? [...head, { ...piece, text: `${text}…` }] : null;
    }
    head.push(piece);
    characters -= text.length;
    lines -= kept.length - 1;
  }
  return null;
}

function drawnPieces(pieces) {
  const drawn = [];
  for (const { kind, text, key, depth } of pieces) {
    if (kind === "block") {
      const marks = { "data-side": key?.match(EDIT_SIDE)?.[1].toLowerCase(), style: { "--depth": depth } };
      drawn.push(h("span.block", marks, PATCH_WITHIN.test(text) ? patchLines(text) : text));
    } else if (kind === "patch") drawn.push(patchLines(text.replace(/^\n+/, "")));
    else if (kind === "prose") drawn.push(text.split(FENCED).map((each, at) => (at % 2 ? h("code", each) : each)));
    else if (kind && pieces.length <= COLOURED) drawn.push(h(`span.${kind}`, text));
    else if (typeof drawn.at(-1) === "string") drawn[drawn.length - 1] += text;
    else drawn.push(text);
  }
  return drawn;
}

function patchLines(text) {
  const lines = text.split(/(?<=\n)/);
  if (lines.length > COLOURED) return text;
  let hasBegun = false;
  return lines.map((line) => {
    const isHead = /^(?:diff --git |index \w+\.\.|--- \S|\+\+\+ \S|@@|\*\*\* )/.test(line);
    hasBegun ||= isHead;
    const side = hasBegun && !isHead && { "-": "old", "+": "new" }[line[0]];
    return h(isHead ? "span.patch.key" : "span.patch", { "data-side": side }, line);
  });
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
