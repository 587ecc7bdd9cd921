// Stage by replica: a slow rank is one cell, a heavy stage a row, and a replica with more work a column.

import { choice, go, watch } from "./address.js";
import { cellChart, shadeLegend, shadeOf } from "./cells.js";
import { nameOf } from "./data.js";
import { el, section } from "./dom.js";
import { capitalised, duration, percent } from "./format.js";
import { SOUGHT_KEYS, soughtTracks } from "./selection.js";
import { total, usesOf } from "./split.js";

/** @import { Cell } from "./cells.js" */
/** @import { Run } from "./data.js" */

/** Shares of the mean rank's whole time. */
const EXCESS_BOUNDS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.4];
/** A stage with more replicas takes several lines. */
const MOST_REPLICAS_IN_A_LINE = 128;

/** @param {Run} run */
export function stagesByReplicas(run) {
  const meanTime = total(run.ranks.map(({ time }) => total(time))) / run.ranks.length;
  if (!run.replicas || meanTime === 0) return null;
  const [{ cells, is_linked }, uses] = [run.replicas, usesOf(run)];
  const width = Math.min(MOST_REPLICAS_IN_A_LINE, cells[0].length);
  const lines = Math.ceil(cells[0].length / width);
  let [use, median, sought] = [uses[0], 0, new Set([-1])];
  const amount = (/** @type {number} */ track) => use.of(run.ranks[track].time);

  /** @param {number} stage @param {number} replica @returns {Cell} */
  const cellAt = (stage, replica) => {
    const tracks = cells[stage][replica];
    const most = tracks.reduce((a, b) => (amount(b) > amount(a) ? b : a));
    const excess = (amount(most) - median) / meanTime;
    const marked = tracks.filter((track) => run.ranks[track].mark);
    return {
      column: replica % width,
      shade: shadeOf(EXCESS_BOUNDS, excess),
      isFaulty: marked.length > 0,
      isSought: tracks.some((track) => sought.has(track)),
      tip: () => ({
        title: `Stage ${stage}, replica ${replica}`,
        facts: [
          [tracks.length > 1 ? `Most of ${tracks.length}` : "Rank", nameOf(run, [most])],
          [capitalised(use.name), `${duration(amount(most))}; the median rank has ${duration(median)}`],
          ["Excess", excess > 0 && `${percent(excess)} of a rank's time`],
          ["Named", marked.map((track) => `rank ${run.ranks[track].rank} (${run.ranks[track].mark})`).join(", ")],
        ],
      }),
      act: () => go("timeline", { rank: `${run.ranks[most].rank}`, host: null, row: null }),
    };
  };
  const rows = cells.flatMap((_, stage) =>
    Array.from({ length: lines }, (_, line) => ({ stage, first: line * width })),
  );
  const chart = cellChart(
    "Heat map of stages by replicas",
    rows.map(({ stage, first }) => `Stage ${stage}${lines > 1 ? `, from ${first}` : ""}`),
    Array.from({ length: width }, (_, column) => `${lines > 1 ? "+" : ""}${column}`),
    (row) => {
      const { stage, first } = rows[row];
      return cells[stage].slice(first, first + width).map((_, column) => cellAt(stage, first + column));
    },
  );
  watch(SOUGHT_KEYS, () => {
    sought = new Set(soughtTracks(run));
    chart.redraw();
  });
  const isHostSide = ["host_delay", "pauses"].includes(run.findings[0]?.cause);
  const react = (/** @type {number} */ chosen) => {
    use = uses[chosen];
    median = Float64Array.from(run.ranks.keys(), amount).sort()[(run.ranks.length - 1) >> 1];
    chart.redraw();
  };
  const names = uses.map(({ name }) => name);
  return section(
    "replicas",
    "Stages",
    "A row is the ranks that do the same work, and a column " +
      `${is_linked ? "one replica" : "only their order, since no message links the stages"}. ` +
      "The shade is how much more than the median rank a cell's highest has, as a share of a rank's time.",
    choice("replicas", "measure", names, react, isHostSide ? Math.max(0, names.indexOf("idle")) : 0),
    chart.element,
    shadeLegend(EXCESS_BOUNDS, (bound) => `${100 * bound}%`, [
      [el("i", "swatch outlined"), "has a straggler, a culprit or a slow link"],
    ]),
  );
}
