// Lateness by rank and time.

import { drawTimeAxis } from "./canvas.js";
import { shadeLegend, shadeOf } from "./cells.js";
import { cellOf, nameOf, oncePerRow } from "./data.js";
import { el, section } from "./dom.js";
import { duration, exactly } from "./format.js";
import { RowChart } from "./rows.js";
import { visit } from "./selection.js";

/** @import { Run } from "./data.js" */
/** @import { Tip } from "./tip.js" */

const SHADES = 7;

/** The lower bounds of all shades but the first: steps of 1, 3, 10 that end below the worst. @param {number} worst */
function shadeBounds(worst) {
  const steps = Array.from({ length: 38 }, (_, step) => (step % 2 ? 3 : 1) * 10 ** (step >> 1));
  // Without a floor, the jitter of a healthy job would take the darkest shades.
  return steps.filter((step) => step <= Math.max(worst, 1e7)).slice(1 - SHADES);
}

/** @param {Run} run */
export function heatMap(run) {
  const columns = Array.from({ length: run.columns.count }, (_, column) => cellOf(run, run.columns, column));
  const worstOf = oncePerRow((tracks) => {
    const worst = columns.map(() => ({ track: tracks[0], late: -1 }));
    for (const track of tracks) {
      const { lateness } = run.tracks[track];
      for (let at = 0; at < lateness.length; at++) {
        if (lateness[at] > worst[at].late) worst[at] = { track, late: lateness[at] };
      }
    }
    return worst;
  });
  const bounds = shadeBounds(
    Math.max(...run.folds.map(({ tracks }) => Math.max(...worstOf(tracks).map(({ late }) => late)))),
  );
  const rowHeight = run.folds.length > 12 ? 18 : 22;
  /** @param {number} column @param {number} top @param {number} width */
  const boxOf = (column, top, width) => {
    const [left, right] = columns[column].map((time) => Math.round((time * width) / run.length));
    return [left, top + 1, right - left, rowHeight - 2];
  };
  /** @param {number[]} tracks @param {number} column @returns {Tip} */
  const tipOf = (tracks, column) => {
    const [{ track, late }, [from, to]] = [worstOf(tracks)[column], columns[column]];
    return {
      title: nameOf(run, tracks),
      facts: [
        ["From", `${exactly(run.timeOf(from))}, for ${duration(to - from)}`],
        ["Late by", late < 0 ? "in no collective" : late > 0 ? duration(late) : "not beyond the clocks' error"],
        ["Latest", tracks.length > 1 && late > 0 && nameOf(run, [track])],
      ],
    };
  };

  const chart = new RowChart(run, {
    section: "lateness",
    description: "Heat map of lateness by rank and time",
    rowHeight,
    axis: (surface) => drawTimeAxis(surface, run, { from: 0, to: run.length }),
    row({ pen, width, colour }, tracks, top) {
      worstOf(tracks).forEach(({ late }, column) => {
        const [x, y, length, height] = boxOf(column, top, width);
        pen.fillStyle = colour(shadeOf(bounds, late));
        if (late >= 0) pen.fillRect(x, y, length, height);
      });
    },
    spots: (tracks, top, width) =>
      worstOf(tracks).map(({ track }, column) => {
        const [[from, to], { step }] = [columns[column], run.columns];
        const act = () => visit(run, from - step, to + step, { rank: `${run.ranks[track].rank}` });
        return { box: boxOf(column, top, width), tip: () => tipOf(tracks, column), act };
      }),
  }).followSearch();

  return section(
    "lateness",
    "Lateness",
    `How long after a collective's first member a rank started, at worst. It may itself have been held up.${
      run.omits_pairs ? " Sends and receives are left out, as a pipeline's wait by design." : ""
    } A click goes there.`,
    chart.element,
    el("div", "under", shadeLegend(bounds, duration, [[el("i", "swatch empty"), "no collective"]])),
  );
}
