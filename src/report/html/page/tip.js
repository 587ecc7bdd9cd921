// Lets the pointer and the keyboard reach the same spots of a chart, and tells what is there.

import { el, facts, fill } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @typedef {{title: string, facts: [string, Child][]}} Tip */
/** @typedef {{box: number[], tip: () => Tip, act?: (() => void) | false}} Spot Its box is x, y, width and height. */
/**
 * @typedef {object} Spots
 * @property {() => number} rows
 * @property {(row: number) => Spot[]} of From left to right.
 * @property {(y: number) => number} [rowAt] Where rows lie one below the other.
 * @property {(row: number) => void} [reveal] Where they scroll.
 * @property {(event: MouseEvent, act: () => void) => void} [click] Where a click may begin another gesture.
 */

/** The pointer may miss a spot by this many pixels. */
const SLACK = 4;

const tooltip = Object.assign(el("div", "tooltip"), { role: "status" });
const cursor = el("div", "cursor");

function hideTip() {
  tooltip.remove();
  cursor.remove();
}

/** Beside a point of the window. @param {Tip} tip @param {number} x @param {number} y */
function showTip(tip, x, y) {
  fill(tooltip, [el("strong", "", tip.title), facts(tip.facts)]);
  document.body.append(tooltip);
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const left = x + width + 30 > innerWidth ? x - width - 14 : x + 14;
  const top = y + height + 24 > innerHeight ? y - height - 24 : y + 14;
  tooltip.style.translate = `${Math.max(0, left) + scrollX}px ${Math.max(0, top) + scrollY}px`;
}

/** @param {number} at @param {number} from @param {number} length */
function beyond(at, from, length) {
  return Math.max(0, from - at, at - from - length);
}

/** The place of the least. @param {number[]} scores */
function placeOfLeast(scores) {
  return scores.reduce((best, score, at) => (score < scores[best] ? at : best), 0);
}

export class Pointer {
  /** @param {HTMLElement} element @param {string} description @param {Spots} spots */
  constructor(element, description, spots) {
    this.element = element;
    this.spots = spots;
    /** Of the keyboard's cursor. */
    this.row = 0;
    this.column = -1;
    this.x = 0;
    Object.assign(element, {
      tabIndex: 0,
      role: "application",
      ariaLabel: `${description}. The arrow keys move in it`,
    });
    element.onmousemove = (event) => {
      const spot = event.buttons === 0 ? this.under(event) : undefined;
      hideTip();
      if (spot) showTip(spot.tip(), event.clientX, event.clientY);
      element.classList.toggle("acts", Boolean(spot?.act));
    };
    element.onmouseleave = () => !cursor.isConnected && hideTip();
    element.onblur = hideTip;
    element.onclick = (event) => {
      const act = this.under(event)?.act || (() => {});
      hideTip();
      if (spots.click) spots.click(event, act);
      else act();
    };
    element.addEventListener("keydown", (event) => this.press(event));
  }

  /** Of spots that overlap, the smallest. @param {MouseEvent} event @returns {Spot | undefined} */
  under({ clientX, clientY }) {
    const { left, top } = this.element.getBoundingClientRect();
    const [x, y, count] = [clientX - left, clientY - top, this.spots.rows()];
    const rows = this.spots.rowAt ? [this.spots.rowAt(y)] : [...Array(count).keys()];
    const away = (/** @type {Spot} */ { box }) => beyond(x, box[0], box[2]) + beyond(y, box[1], box[3]);
    const near = rows.flatMap((row) => (row >= 0 && row < count ? this.spots.of(row) : []));
    const within = near.filter((spot) => away(spot) <= SLACK);
    return within[placeOfLeast(within.map((spot) => away(spot) * 1e9 + spot.box[2] * spot.box[3]))];
  }

  /** Puts the keyboard's cursor away, once the spots have changed. */
  forget() {
    this.column = -1;
    if (document.activeElement === this.element) hideTip();
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { key } = event;
    if (key === "Escape") return hideTip();
    if (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey) return;
    const down = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10 }[key];
    const along = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity, Enter: 0 }[key];
    if (down === undefined && along === undefined) return;
    event.preventDefault();

    const isNew = this.column < 0;
    this.row = Math.max(0, Math.min(this.spots.rows() - 1, this.row + (isNew ? 0 : (down ?? 0))));
    this.spots.reveal?.(this.row);
    const spots = this.spots.of(this.row);
    if (isNew || down) this.column = placeOfLeast(spots.map(({ box }) => beyond(this.x, box[0], box[2])));
    if (along && (!isNew || !Number.isFinite(along))) this.column += along;
    this.column = Math.max(0, Math.min(spots.length - 1, this.column));
    const spot = spots[this.column];
    hideTip();
    if (spot?.act && key === "Enter" && !isNew) spot.act();
    else if (spot) this.mark(spot);
  }

  /** @param {Spot} spot */
  mark({ box: [x, y, width, height], tip }) {
    this.x = x + width / 2;
    const before = this.element.getBoundingClientRect();
    const sides = { left: before.left + scrollX + x, top: before.top + scrollY + y, width, height };
    for (const [side, pixels] of Object.entries(sides)) cursor.style.setProperty(side, `${pixels}px`);
    document.body.append(cursor);
    cursor.scrollIntoView({ block: "nearest" });
    const { left, top } = this.element.getBoundingClientRect();
    showTip(tip(), left + this.x, top + y + height - 8);
  }
}
