// A chart with a row for each rank or fold of ranks. Only the rows in view are drawn.

import { AXIS_HEIGHT, surfaceOf } from "./canvas.js";
import { button, el, fill, showTip } from "./dom.js";
import { capitalised, counted } from "./format.js";

/** @import { Surface } from "./canvas.js" */
/** @import { Run } from "./data.js" */
/** @import { Tip } from "./dom.js" */
/** @typedef {{tracks: number[], fold: number, isInner: boolean}} Row */
/**
 * @typedef {object} Painter
 * @property {string} description
 * @property {number} rowHeight
 * @property {(surface: Surface) => string} axis Gives its title.
 * @property {(surface: Surface, row: Row, top: number) => void} row
 * @property {(surface: Surface) => void} [overlay]
 * @property {(row: Row, x: number, y: number) => Tip | null} tip `x` is a share of the width, `y` pixels into the row.
 * @property {(row: Row, x: number, y: number) => void} [click]
 */

const MOST_HEIGHT = 528;
/** A larger collective's other members stay in their folds. */
const MOST_PINNED = 8;

/** @param {Run} run @param {number[]} tracks */
export function nameOf(run, tracks) {
  const { rank, host } = run.ranks[tracks[0]];
  return tracks.length > 1 ? counted(tracks.length, "rank") : `Rank ${rank}${host === null ? "" : ` on ${host}`}`;
}

export class RowChart {
  /** @param {Run} run @param {Painter} painter */
  constructor(run, painter) {
    this.run = run;
    this.painter = painter;
    /** @type {Set<number>} */
    this.opened = new Set();
    /** Shown under their fold even while it is closed. @type {Set<number>} */
    this.pinned = new Set();
    /** @type {Set<number>} */
    this.lit = new Set();
    /** @type {Row[]} */
    this.rows = [];
    this.isDue = false;
    this.corner = el("div", "corner");
    this.axis = el("canvas");
    this.labels = el("div", "labels");
    this.canvas = Object.assign(el("canvas", "plot"), { role: "img", ariaLabel: painter.description });
    this.frame = el("div", "frame", this.canvas);
    this.scroller = el("div", "scroller", this.labels, this.frame);
    this.scroller.style.maxHeight = `${MOST_HEIGHT}px`;
    this.element = el("div", "chart", el("div", "axis", this.corner, el("div", "frame", this.axis)), this.scroller);
    this.element.style.setProperty("--row", `${painter.rowHeight}px`);

    this.scroller.onscroll = () => this.redraw();
    this.canvas.onmousemove = (event) => {
      const place = event.buttons === 0 && this.placeOf(event);
      showTip(event, place ? painter.tip(...place) : null);
    };
    this.canvas.onmouseleave = (event) => showTip(event, null);
    this.canvas.onclick = (event) => {
      const place = this.placeOf(event);
      showTip(event, null);
      if (place) painter.click?.(...place);
    };
    new ResizeObserver(() => this.redraw()).observe(this.frame);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
    this.arrange();
  }

  /** @param {MouseEvent} event @returns {[Row, number, number] | null} */
  placeOf(event) {
    const { left, top, width } = this.canvas.getBoundingClientRect();
    const [y, height] = [event.clientY - top + this.scroller.scrollTop, this.painter.rowHeight];
    const row = this.rows[Math.floor(y / height)];
    return row ? [row, Math.max(0, Math.min(0.999999, (event.clientX - left) / width)), y % height] : null;
  }

  /**
   * Marks the rows of `tracks`, and takes the first few and the last of `shown` out of their folds.
   * @param {number[]} tracks @param {number[]} shown
   */
  light(tracks, shown) {
    this.lit = new Set(tracks);
    this.pinned = new Set([...shown.slice(0, MOST_PINNED - 1), ...shown.slice(-1)]);
    this.arrange();
  }

  /** Scrolls until the row of a track is in view. @param {number} track */
  reveal(track) {
    const top = this.rows.findLastIndex((row) => row.tracks.includes(track)) * this.painter.rowHeight;
    const { scrollTop, clientHeight } = this.scroller;
    if (top < scrollTop || top + this.painter.rowHeight > scrollTop + clientHeight) {
      this.scroller.scrollTop = top - 2 * this.painter.rowHeight;
    }
  }

  arrange() {
    this.rows = this.run.folds.flatMap(({ tracks }, fold) => {
      const shown = tracks.filter((track) => tracks.length > 1 && (this.opened.has(fold) || this.pinned.has(track)));
      return [{ tracks, fold, isInner: false }, ...shown.map((track) => ({ tracks: [track], fold, isInner: true }))];
    });
    fill(
      this.labels,
      this.rows.map((row) => this.label(row)),
    );
    this.redraw();
  }

  /** @param {Row} row */
  label({ tracks, fold, isInner }) {
    const { rank, host, straggler, hung, slow_host } = this.run.ranks[tracks[0]];
    const { ranks, outlier } = this.run.folds[fold];
    /** @type {HTMLElement} */
    let label;
    if (tracks.length > 1) {
      label = button("", capitalised(ranks), () => this.toggle(fold));
      label.ariaExpanded = String(this.opened.has(fold));
      const mark = slow_host && el("mark", "", "slow link");
      fill(label, [el("b", "", counted(tracks.length, "rank")), mark, el("small", "", ranks.replace("ranks ", ""))]);
    } else {
      const blame = hung ? "hung" : straggler ? "straggler" : slow_host && "slow link";
      const mark = blame ? el("mark", "", blame) : outlier && el("mark", "plain", "outlier");
      label = el("div", isInner ? "inner" : "", el("b", "", `Rank ${rank}`), mark, el("small", "", host));
      label.title = nameOf(this.run, tracks);
    }
    label.classList.toggle(
      "lit",
      tracks.some((track) => this.lit.has(track)),
    );
    return label;
  }

  /** @param {number} fold */
  toggle(fold) {
    if (!this.opened.delete(fold)) this.opened.add(fold);
    this.arrange();
    const label = this.labels.children[this.rows.findIndex((row) => row.fold === fold)];
    if (label instanceof HTMLElement) label.focus({ preventScroll: true });
  }

  redraw() {
    if (this.isDue) return;
    this.isDue = true;
    requestAnimationFrame(() => {
      this.isDue = false;
      if (this.frame.clientWidth > 0) this.draw();
    });
  }

  draw() {
    const { rowHeight } = this.painter;
    const [width, height] = [this.frame.clientWidth, Math.min(MOST_HEIGHT, this.rows.length * rowHeight)];
    this.corner.textContent = this.painter.axis(surfaceOf(this.axis, width, AXIS_HEIGHT));
    const surface = surfaceOf(this.canvas, width, height);
    const scrolled = Math.max(0, Math.round(this.scroller.scrollTop));
    for (let at = Math.floor(scrolled / rowHeight); this.rows[at] && at * rowHeight < scrolled + height; at++) {
      this.painter.row(surface, this.rows[at], at * rowHeight - scrolled);
    }
    this.painter.overlay?.(surface);
  }
}
