// How long each step took, and what the mean rank's time in it went to.

import { drawLabels, drawScale, plainChart, SCALE_WIDTH } from "./canvas.js";
import { el, legend, section } from "./dom.js";
import { counted, duration } from "./format.js";
import { visit } from "./selection.js";
import { total, useFacts, useSigns, usesOf } from "./split.js";
import { Pointer } from "./tip.js";

/** @import { Run } from "./data.js" */
/** @import { StepBar } from "./summary.js" */
/** @import { Tip } from "./tip.js" */

const STEPS_FLOOR = 170;

/** @param {Run} run @param {StepBar} bar @returns {Tip} */
function stepTip(run, bar) {
  const { median } = run.steps;
  const times = median ? `, ${(bar.duration / median).toFixed(2)} times the median` : "";
  return {
    title: `Step ${bar.number}${bar.slow ? " (slow)" : ""}${bar.whole ? "" : " (recorded in part)"}`,
    facts: [["Duration", `${duration(bar.duration)}${times}`], ...useFacts(run, bar.time)],
  };
}

/** @param {Run} run */
export function stepTimes(run) {
  const { bars, median, marked, per_bar } = run.steps;
  if (bars.length === 0) return null;
  let pitch = 1;
  const middle = (/** @type {number} */ at) => SCALE_WIDTH + (at + 0.5) * pitch;
  const chart = plainChart(STEPS_FLOOR + 22, (surface) => {
    const { pen, width, colour } = surface;
    const y = drawScale(surface, STEPS_FLOOR, Math.max(...bars.map((bar) => bar.duration)), duration);
    pitch = (width - SCALE_WIDTH) / bars.length;
    const thickness = Math.min(64, pitch > 4 ? 0.8 * pitch : Math.ceil(pitch));
    bars.forEach((bar, at) => {
      let below = 0;
      pen.globalAlpha = bar.whole ? 1 : 0.4;
      for (const use of usesOf(run)) {
        const above = below + (bar.duration * use.of(bar.time)) / Math.max(1, total(bar.time));
        pen.fillStyle = colour(use.colour);
        pen.fillRect(Math.round(middle(at) - thickness / 2), y(above), thickness, y(below) - y(above));
        below = above;
      }
      pen.globalAlpha = 1;
      pen.fillStyle = colour("bad");
      if (bar.slow) pen.fillText("▼", middle(at) - pen.measureText("▼").width / 2, y(bar.duration) - 7);
    });
    pen.fillStyle = colour("text");
    for (let x = SCALE_WIDTH; median !== null && x < width; x += 7) pen.fillRect(x, Math.round(y(median)), 4, 1);
    drawLabels(
      surface,
      STEPS_FLOOR + 12,
      bars.map(({ number }, at) => [middle(at), `${number}`]),
    );
  });
  new Pointer(chart.canvas, "Step times", {
    rows: () => 1,
    of: () =>
      bars.map((bar, at) => ({
        box: [middle(at) - pitch / 2, 4, pitch, STEPS_FLOOR - 4],
        tip: () => stepTip(run, bar),
        act: () => visit(run, bar.from, bar.to),
      })),
  });

  const signs = useSigns(run);
  if (median !== null) signs.push([el("b", "sign", "╌"), `median, ${duration(median)}`]);
  if (bars.some(({ slow }) => slow)) signs.push([el("b", "sign bad", "▼"), "slow"]);
  return section(
    "steps",
    "Steps",
    `${marked ? "As marked" : "Found from repetition"}, and split as the mean rank's time is.${
      per_bar > 1 ? ` A bar is the longest of ${counted(per_bar, "step")}.` : ""
    } A click goes there.`,
    chart.element,
    legend(signs),
  );
}
