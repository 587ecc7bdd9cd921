// Builds elements. A string only ever becomes a text node, so no name in a trace can become markup.

/** @typedef {Node | string | false | null} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {Child[]} children
 */
export function el(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  fill(element, children);
  return element;
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, children) {
  element.replaceChildren();
  for (const child of children) if (child) element.append(child);
}

/** @param {string} text @param {() => void} act @param {string} [meaning] Where the text is only a sign. */
export function button(text, act, meaning) {
  const element = Object.assign(el("button", "", text), { type: "button", onclick: act });
  return meaning ? Object.assign(element, { title: meaning, ariaLabel: meaning }) : element;
}

/** @param {string} id @param {string} title @param {Child} explanation @param {Child[]} children */
export function section(id, title, explanation, ...children) {
  const element = el("section", "card", el("h2", "", title), explanation && el("p", "note", explanation), ...children);
  return Object.assign(element, { id, tabIndex: -1 });
}

/** @param {HTMLTableRowElement} row @param {() => void} pick */
function makePickable(row, pick) {
  // One stop of the Tab key serves the whole table.
  row.tabIndex = row.previousElementSibling ? -1 : 0;
  row.onclick = pick;
  row.onkeydown = (event) => {
    const next = { ArrowUp: row.previousElementSibling, ArrowDown: row.nextElementSibling }[event.key];
    if (next instanceof HTMLElement) next.focus();
    else if (event.key === "Enter") pick();
    else return;
    event.preventDefault();
  };
}

/**
 * The first `textColumns` are aligned left, and wrap. A column with nothing in it is left out.
 * @param {Child[]} header @param {number} textColumns @param {Child[][]} rows
 * @param {(row: number) => void} [pick]
 */
export function table(header, textColumns, rows, pick) {
  const columns = [...header.keys()].filter((at) => rows.some((cells) => cells[at]));
  /** @param {"th" | "td"} tag @param {Child[]} cells */
  const line = (tag, cells) =>
    el("tr", "", ...columns.map((at) => el(tag, at < textColumns ? "" : "figure", cells[at])));
  const body = el("tbody", pick ? "pickable" : "");
  rows.forEach((cells, at) => {
    const row = body.appendChild(line("td", cells));
    if (pick) makePickable(row, () => pick(at));
  });
  const element = el("div", "table", el("table", "", el("thead", "", line("th", header)), body));
  return Object.assign(element, { tabIndex: pick ? -1 : 0 });
}

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  return el("dl", "", ...pairs.flatMap(([term, value]) => (value ? [el("dt", "", term), el("dd", "", value)] : [])));
}

/** A colour of the theme, by its name. @param {string} name */
export function swatch(name) {
  const element = el("i", "swatch");
  element.style.background = `var(--${name})`;
  return element;
}

/** @param {[Child, string][]} entries Each one's sign and meaning. */
export function legend(entries) {
  return el("div", "legend", ...entries.map(([sign, meaning]) => el("span", "", sign, meaning)));
}
