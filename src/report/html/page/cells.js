// A grid of shaded cells, and the shades of all heat maps.

import { drawLabels, plainChart } from "./canvas.js";
import { legend, swatch } from "./dom.js";
import { Pointer } from "./tip.js";

/** @import { Child } from "./dom.js" */
/** @import { Spot } from "./tip.js" */
/**
 * @typedef {object} Cell
 * @property {number} column
 * @property {string | null} shade
 * @property {boolean} isFaulty
 * @property {boolean} isSought
 * @property {Spot["tip"]} tip
 * @property {Spot["act"]} [act]
 */

const CELLS_TOP = 22;
const CELLS_HEIGHT = 560;
const CELLS_LEFT = 130;
const LARGEST_CELL = [96, 34];

/** @param {number[]} bounds Where each shade but the first begins. @param {number} value */
export function shadeOf(bounds, value) {
  return `heat${bounds.filter((bound) => bound <= value).length}`;
}

/** @param {number[]} bounds @param {(bound: number) => string} label @param {[Child, string][]} more */
export function shadeLegend(bounds, label, more) {
  /** @type {[Child, string][]} */
  const shades = bounds.map((bound, at) => [swatch(`heat${at + 1}`), `≥ ${label(bound)}`]);
  return legend([[swatch("heat0"), `under ${label(bounds[0])}`], ...shades, ...more]);
}

/** Cut at its start, since hosts' names differ at their ends. @param {CanvasRenderingContext2D} pen @param {string} text @param {number} room */
function fitting(pen, text, room) {
  const letters = [...text];
  let cut = 0;
  while (cut < letters.length && pen.measureText(letters.slice(cut).join("")).width > room) cut++;
  return `${cut > 0 ? "…" : ""}${letters.slice(cut).join("")}`;
}

/**
 * @param {string} description @param {string[]} rows @param {string[]} columns Their labels.
 * @param {(row: number) => Cell[]} cellsOf
 */
export function cellChart(description, rows, columns, cellsOf) {
  const height = Math.min(LARGEST_CELL[1], CELLS_HEIGHT / rows.length);
  let length = 1;
  /** @param {number} row @param {number} column */
  const boxOf = (row, column) => {
    const [left, right] = [column, column + 1].map((edge) => Math.round(CELLS_LEFT + edge * length));
    const [top, bottom] = [row, row + 1].map((edge) => Math.round(CELLS_TOP + edge * height));
    const gap = Math.min(length, height) > 5 ? 1 : 0;
    return [left, top, Math.max(1, right - left - gap), Math.max(1, bottom - top - gap)];
  };
  const chart = plainChart(Math.ceil(CELLS_TOP + rows.length * height) + 4, (surface) => {
    const { pen, width, colour } = surface;
    length = Math.min(LARGEST_CELL[0], (width - CELLS_LEFT - 4) / columns.length);
    const cells = rows.flatMap((_, row) => cellsOf(row).map((cell) => ({ cell, box: boxOf(row, cell.column) })));
    // The darkest last, since cells under a pixel wide cover each other.
    const shaded = [0, 1, 2, 3, 4, 5, 6].flatMap((shade) => cells.filter(({ cell }) => cell.shade === `heat${shade}`));
    for (const { cell, box } of shaded) {
      pen.fillStyle = colour(`${cell.shade}`);
      pen.fillRect(box[0], box[1], box[2], box[3]);
    }
    pen.lineWidth = 2;
    for (const { cell, box } of cells.filter(({ cell }) => cell.isFaulty || cell.isSought)) {
      pen.strokeStyle = colour(cell.isSought ? "accent" : "text");
      pen.strokeRect(box[0] - 1, box[1] - 1, box[2] + 2, box[3] + 2);
    }
    const every = Math.ceil(columns.length / 200);
    const shown = [...columns.entries()].filter(([at]) => at % every === 0);
    drawLabels(
      surface,
      10,
      shown.map(([at, label]) => [CELLS_LEFT + (at + 0.5) * length, fitting(pen, label, LARGEST_CELL[0] - 26)]),
    );
    let free = 0;
    rows.forEach((label, row) => {
      const y = CELLS_TOP + (row + 0.5) * height;
      if (y < free || label === "") return;
      const text = fitting(pen, label, CELLS_LEFT - 20);
      pen.fillText(text, CELLS_LEFT - 8 - pen.measureText(text).width, y);
      free = y + 13;
    });
  });
  new Pointer(chart.canvas, description, {
    rows: () => rows.length,
    rowAt: (y) => Math.floor((y - CELLS_TOP) / height),
    of: (row) => cellsOf(row).map(({ column, tip, act }) => ({ box: boxOf(row, column), tip, act })),
  });
  return chart;
}
