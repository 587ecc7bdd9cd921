// A chart with a row for each rank or fold of ranks. Only the rows in view are drawn.

import { asked, change, watch } from "./address.js";
import { AXIS_HEIGHT, redrawing, surfaceOf } from "./canvas.js";
import { nameOf } from "./data.js";
import { el, fill } from "./dom.js";
import { capitalised, counted } from "./format.js";
import { SOUGHT_KEYS, soughtTracks } from "./selection.js";
import { Pointer } from "./tip.js";

/** @import { Surface } from "./canvas.js" */
/** @import { Run } from "./data.js" */
/** @import { Spot, Spots } from "./tip.js" */
/** @typedef {{tracks: number[], fold: number, isInner: boolean}} Row One that was lifted to the top has fold -1. */
/**
 * @typedef {object} Painter
 * @property {string} section
 * @property {string} description
 * @property {number} rowHeight
 * @property {(surface: Surface) => string} axis Gives its title.
 * @property {(surface: Surface, tracks: number[], top: number) => void} row
 * @property {(tracks: number[], top: number, width: number) => Spot[]} spots
 * @property {(surface: Surface) => void} [overlay]
 * @property {Spots["click"]} [click]
 */

const MOST_HEIGHT = 528;
/** So few rows are all in view, and keep their order. */
const FEW_ROWS = 6;

export class RowChart {
  /** @param {Run} run @param {Painter} painter */
  constructor(run, painter) {
    const { rowHeight } = painter;
    this.run = run;
    this.painter = painter;
    this.openKey = `open-${painter.section}`;
    /** @type {number[]} */
    this.lifted = [];
    /** @type {Set<number>} */
    this.lit = new Set();
    /** @type {Row[]} */
    this.rows = [];
    this.corner = el("div", "corner");
    this.axis = el("canvas");
    this.labels = el("div", "labels");
    this.canvas = el("canvas", "plot");
    this.frame = el("div", "frame", this.canvas);
    this.scroller = Object.assign(el("div", "scroller", this.labels, this.frame), { tabIndex: -1 });
    this.element = el("div", "chart", el("div", "axis", this.corner, el("div", "frame", this.axis)), this.scroller);
    this.scroller.style.maxHeight = `${MOST_HEIGHT}px`;
    this.element.style.setProperty("--row", `${rowHeight}px`);

    this.redraw = redrawing(this.scroller, () => this.draw());
    this.scroller.addEventListener("scroll", this.redraw);
    this.pointer = new Pointer(this.canvas, painter.description, {
      rows: () => this.rows.length,
      of: (row) => painter.spots(this.rows[row].tracks, this.topOf(row), this.frame.clientWidth),
      rowAt: (y) => Math.floor((y + this.scroller.scrollTop) / rowHeight),
      reveal: (row) => {
        const top = this.topOf(row);
        this.scroller.scrollTop += Math.min(0, top) + Math.max(0, top + rowHeight - this.scroller.clientHeight);
      },
      click: painter.click,
    });
    this.canvas.addEventListener("keydown", (event) => {
      if (event.key !== " ") return;
      event.preventDefault();
      const fold = this.rows[this.pointer.row]?.fold ?? -1;
      if (run.folds[fold]?.tracks.length > 1) this.toggle(fold);
    });
    watch([this.openKey], () => this.arrange());
  }

  /** Keeps the ranks that the reader looks for at the top. */
  followSearch() {
    watch(SOUGHT_KEYS, () => this.lift(soughtTracks(this.run)));
    return this;
  }

  /** @param {number} row */
  topOf(row) {
    return row * this.painter.rowHeight - Math.max(0, Math.round(this.scroller.scrollTop));
  }

  /** Gives `tracks` the first rows, and marks every row that has one of `lit`. @param {number[]} tracks */
  lift(tracks, lit = tracks) {
    this.lifted = this.run.ranks.length > FEW_ROWS ? [...new Set(tracks)] : [];
    this.lit = new Set(lit);
    this.arrange();
    if (this.lifted.length === 0) return;
    this.scroller.scrollTop = 0;
    this.pointer.row = 0;
    this.pointer.forget();
  }

  opened() {
    return new Set(asked(this.openKey)?.split(",").map(Number));
  }

  arrange() {
    const [opened, lifted] = [this.opened(), new Set(this.lifted)];
    const folds = this.run.folds.flatMap(({ tracks }, fold) => {
      if (tracks.length === 1 && lifted.has(tracks[0])) return [];
      const shown = tracks.length > 1 && opened.has(fold) ? tracks : [];
      return [{ tracks, fold, isInner: false }, ...shown.map((track) => ({ tracks: [track], fold, isInner: true }))];
    });
    this.rows = [...this.lifted.map((track) => ({ tracks: [track], fold: -1, isInner: false })), ...folds];
    this.labels.style.height = `${this.rows.length * this.painter.rowHeight}px`;
    // Until it is drawn anew, the canvas must not be what sets the height.
    this.frame.style.height = this.labels.style.height;
    this.redraw();
  }

  /** @param {Row} row */
  label({ tracks, fold, isInner }) {
    const { rank, host, mark } = this.run.ranks[tracks[0]];
    const blame = mark && el("mark", "", mark);
    const label = el("div", isInner ? "inner" : "");
    if (tracks.length > 1) {
      const { ranks } = this.run.folds[fold];
      fill(label, [el("b", "", counted(tracks.length, "rank")), blame, el("small", "", ranks.replace("ranks ", ""))]);
      Object.assign(label, { role: "button", title: capitalised(ranks), onclick: () => this.toggle(fold) });
      label.ariaExpanded = String(this.opened().has(fold));
    } else {
      const outlier = this.run.folds[fold]?.outlier && el("mark", "plain", "outlier");
      fill(label, [el("b", "", `Rank ${rank}`), blame || outlier, el("small", "", host)]);
      label.title = nameOf(this.run, tracks);
    }
    label.classList.toggle("lit", this.lit.size > 0 && tracks.some((track) => this.lit.has(track)));
    return label;
  }

  /** @param {number} fold */
  toggle(fold) {
    const opened = this.opened();
    if (!opened.delete(fold)) opened.add(fold);
    change(this.painter.section, { [this.openKey]: [...opened].join(",") || null });
    this.pointer.row = this.rows.findIndex((row) => row.fold === fold);
  }

  /** The place of the first row in view, and all that could be. What is said of them takes room, and must not change them. */
  inView() {
    const { rowHeight } = this.painter;
    const first = Math.floor(-this.topOf(0) / rowHeight);
    return { first, rows: this.rows.slice(first, first + Math.ceil(MOST_HEIGHT / rowHeight) + 1) };
  }

  draw() {
    const [width, { first, rows }] = [this.frame.clientWidth, this.inView()];
    this.labels.style.paddingTop = `${first * this.painter.rowHeight}px`;
    fill(
      this.labels,
      rows.map((row) => this.label(row)),
    );
    this.corner.textContent = this.painter.axis(surfaceOf(this.axis, width, AXIS_HEIGHT));
    const surface = surfaceOf(this.canvas, width, this.scroller.clientHeight);
    for (const [at, { tracks }] of rows.entries()) this.painter.row(surface, tracks, this.topOf(first + at));
    this.painter.overlay?.(surface);
  }
}
