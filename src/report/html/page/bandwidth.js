// Bus bandwidth against size.

import { drawLabels, drawScale, plainChart, SCALE_WIDTH } from "./canvas.js";
import { el, legend, section } from "./dom.js";
import { counted, figure, size } from "./format.js";
import { Pointer } from "./tip.js";

/** @import { Child } from "./dom.js" */
/** @import { Speed } from "./summary.js" */
/** @import { Tip } from "./tip.js" */
/** @typedef {Speed & {series: string, facts: Tip["facts"]}} Point */

const SPEEDS_FLOOR = 230;
/** Between sizes further apart, a line would claim what nobody measured. */
const MOST_JOINED_RATIO = 16;
/** Each named series has a shape as well as a colour. */
const SHAPES = ["●", "■", "▲", "◆", "▼", "✚"];

/** @param {number} at */
function styleOf(at) {
  return at < SHAPES.length ? [SHAPES[at], `series${at}`] : ["•", "muted"];
}

/** @param {Point[]} points The series that matter most come first. @param {string} explanation @param {Child[]} more */
export function bandwidthBySize(points, explanation, ...more) {
  if (points.length === 0) return null;
  /** @type {Map<string, Point[]>} */
  const named = new Map(points.map(({ series }) => [series, []]));
  for (const point of points.toSorted((a, b) => a.bytes - b.bytes)) named.get(point.series)?.push(point);
  const all = [...named.values()];
  const powers = points.map(({ bytes }) => Math.log2(Math.max(1, bytes)));
  const least = Math.ceil(powers.reduce((a, b) => Math.min(a, b))) - 1;
  const most = Math.floor(powers.reduce((a, b) => Math.max(a, b))) + 1;
  const fastest = points.reduce((best, { busbw_gb_s }) => Math.max(best, busbw_gb_s), 0);
  let placeOf = (/** @type {Point} */ _) => [0, 0];

  const chart = plainChart(SPEEDS_FLOOR + 22, (surface) => {
    const { pen, width, colour } = surface;
    const y = drawScale(surface, SPEEDS_FLOOR, fastest, (value) => figure(value, "GB/s"));
    const x = (/** @type {number} */ power) => SCALE_WIDTH + ((power - least) / (most - least)) * (width - SCALE_WIDTH);
    placeOf = ({ bytes, busbw_gb_s }) => [x(Math.log2(Math.max(1, bytes))), y(busbw_gb_s)];
    const ticks = Array.from({ length: most - least + 1 }, (_, at) => least + at).filter((power) => power >= 0);
    drawLabels(
      surface,
      SPEEDS_FLOOR + 13,
      ticks.map((power) => [x(power), size(2 ** power).replace(".0", "")]),
    );
    pen.textAlign = "center";
    for (const [at, series] of [...all.entries()].reverse()) {
      const [[shape, name], places] = [styleOf(at), series.map(placeOf)];
      pen.fillStyle = pen.strokeStyle = colour(name);
      pen.beginPath();
      for (const [place, [x, y]] of at < SHAPES.length ? places.entries() : []) {
        if (series[place].bytes <= MOST_JOINED_RATIO * series[place - 1]?.bytes) pen.lineTo(x, y);
        else pen.moveTo(x, y);
      }
      pen.stroke();
      for (const [x, y] of places) pen.fillText(shape, x, y);
    }
  });
  /** @param {Point} point @returns {Tip} */
  const tipOf = ({ series, bytes, busbw_gb_s, algbw_gb_s, facts }) => ({
    title: series,
    facts: [
      ["Size", size(bytes)],
      ["busbw", figure(busbw_gb_s, "GB/s")],
      ["algbw", figure(algbw_gb_s, "GB/s")],
      ...facts,
    ],
  });
  new Pointer(chart.canvas, "Bus bandwidth against size", {
    rows: () => all.length,
    of: (row) =>
      all[row].map((point) => ({ box: [...placeOf(point).map((at) => at - 6), 12, 12], tip: () => tipOf(point) })),
  });

  const others = all.length > SHAPES.length ? [counted(all.length - SHAPES.length, "other")] : [];
  /** @type {[Child, string][]} */
  const signs = [...[...named.keys()].slice(0, SHAPES.length), ...others].map((meaning, at) => {
    const sign = el("b", "sign", styleOf(at)[0]);
    sign.style.color = `var(--${styleOf(at)[1]})`;
    return [sign, meaning];
  });
  return section("bandwidth", "Bandwidth", explanation, chart.element, legend(signs), ...more);
}
