// JSON laid out for reading, from the text's own tokens: parsing would round large numbers and drop repeated keys.

const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*(?:"|\\?$)|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;
const BARE_TOKEN = /^(?:["{}[\],:]|(?:-?\d[\d.eE+-]*|true|false|null)$)/;
const ONE_LINE = 90, DEEPEST_INDENT = 24;

/**
 * The text as pieces `{ kind, text }`, or null if it is not JSON. A string with line breaks is a `block`, with the
 * `key` and `depth` that it has. `isCut` says that the end is missing, and `exact` keeps the strings' escapes.
 */
export function jsonPieces(text, { isCut, exact }) {
  const tokens = jsonTokens(text, isCut);
  if (!tokens) return null;
  const strings = tokens.map((token) => token[0] === '"' && !exact && unescaped(token));
  const isBlock = (at) => tokens[at + 1] !== ":" && strings[at] && strings[at].includes("\n");
  const flat = text.length <= ONE_LINE && !tokens.some((_, at) => isBlock(at));
  const pieces = [];
  let depth = 0;
  const indent = () => Math.min(depth, DEEPEST_INDENT);
  const newline = (gap, at) =>
    flat ? gap : isBlock(at + 1) ? "" : `${afterBlock(at) ? "" : "\n"}${"  ".repeat(indent())}`;
  // A block is on lines of its own already, and needs no comma to end it.
  const afterBlock = (at) => tokens[at] === "," ? isBlock(at - 1) : "}]".includes(tokens[at]) && isBlock(at - 1);
  for (const [at, token] of tokens.entries()) {
    const put = (text, kind) => pieces.push({ kind, text });
    if (token === "{" || token === "[") depth++, put(token + newline("", at));
    else if (token === "}" || token === "]") depth--, put(newline("", at) + token);
    else if (token === ",") put((isBlock(at - 1) && !isBlock(at + 1) ? "" : token) + newline(" ", at));
    else if (token === ":") put(": ");
    else if (token[0] !== '"') put(token);
    else if (isBlock(at)) {
      const key = tokens[at - 1] === ":" ? tokens[at - 2].slice(1, -1) : null;
      pieces.push({ kind: "block", text: strings[at], key, depth: indent() });
    } else {
      const closing = isCut && at === tokens.length - 1 ? "" : '"';
      put(strings[at] ? `"${strings[at]}${closing}` : token, tokens[at + 1] === ":" ? "key" : "string");
    }
  }
  return pieces;
}

function jsonTokens(text, isCut) {
  if (!/^\s*[{[]/.test(text)) return null;
  try {
    if (!isCut) JSON.parse(text);
    const tokens = text.match(JSON_TOKEN);
    return !isCut || beginsJson(tokens) ? tokens : null;
  } catch {
    return null;
  }
}

/** Whether nothing but the last token, which may be half of one, is foreign to JSON or comes after its end. */
function beginsJson(tokens) {
  let depth = 0;
  return tokens.slice(0, -1).every((token) => {
    depth += (token === "{" || token === "[") - (token === "}" || token === "]");
    return depth > 0 && BARE_TOKEN.test(token);
  });
}

/** What a string with escapes says. False if it has none, or if they spell no text. */
function unescaped(token) {
  if (!token.includes("\\")) return false;
  for (const whole of [token, `${token}"`, token.replace(/\\(u[\da-f]{0,3})?$/i, '"')]) {
    try {
      const said = JSON.parse(whole).replaceAll("\r\n", "\n");
      return said.isWellFormed() && said;
    } catch {
      // it was cut, perhaps inside an escape
    }
  }
  return false;
}
