// Distributions of times, one above the other on a shared logarithmic axis.

import { el } from "./dom.js";
import { duration, whole } from "./format.js";
import { Pointer } from "./tip.js";

/** @import { Spread } from "./summary.js" */

/** As in histogram.rs. Step 0 holds the zeros. */
const STEPS_IN_A_DECADE = 8;
/** The room, in steps, of the zeros and the gap after them. */
const ZEROS = 3;

/** @param {number} step */
function rangeOf(step) {
  const bounds = [step - 1, step].map((edge) => duration(10 ** (edge / STEPS_IN_A_DECADE), 3));
  return step === 0 ? duration(0) : bounds.join(" to ");
}

/** An axis for a table's header, and a plot for each of its rows. @param {Spread[]} spreads */
export function histograms(spreads) {
  const filled = spreads.flatMap(({ histogram }) => histogram.flatMap((count, step) => (count && step ? [step] : [])));
  const decades = filled.map((step) => Math.floor((step - 1) / STEPS_IN_A_DECADE));
  const first = decades.reduce((a, b) => Math.min(a, b), decades[0] ?? 0);
  const end = decades.reduce((a, b) => Math.max(a, b), first) + 1;
  const lead = spreads.some(({ histogram }) => histogram[0] > 0) ? ZEROS + (end - first) : 0;
  const steps = lead + (end - first) * STEPS_IN_A_DECADE;
  /** @param {HTMLElement} element @param {number} place In steps from the left edge. */
  const placed = (element, place) => {
    element.style.left = `${(100 * place) / steps}%`;
    return element;
  };
  const placeOf = (/** @type {number} */ decade) => lead + (decade - first) * STEPS_IN_A_DECADE;
  const ticks = Array.from({ length: end - first + 1 }, (_, at) => first + at);
  const labelled = ticks.filter((_, at) => at % Math.ceil(ticks.length / 4) === 0);

  const axis = el(
    "div",
    "log-axis",
    lead > 0 && placed(el("span", "", "0"), 0.5),
    ...labelled.map((decade) => placed(el("span", "", duration(10 ** decade, 3)), placeOf(decade))),
  );
  const plots = spreads.map(({ name, histogram }) => {
    const tallest = Math.max(...histogram);
    const counts = [...histogram.entries()].filter(([, count]) => count > 0);
    const left = (/** @type {number} */ step) => (step === 0 ? 0 : placeOf(0) + step - 1);
    const bars = counts.map(([step, count]) => {
      const bar = placed(el("b"), left(step));
      Object.assign(bar.style, { width: `${100 / steps}%`, height: `${(100 * count) / tallest}%` });
      return bar;
    });
    const plot = el("div", "histogram", ...ticks.map((decade) => placed(el("i"), placeOf(decade))), ...bars);
    new Pointer(plot, `Histogram of ${name}`, {
      rows: () => 1,
      of: () =>
        counts.map(([step, count]) => ({
          box: [(left(step) * plot.clientWidth) / steps, 0, plot.clientWidth / steps, plot.clientHeight],
          tip: () => ({ title: name, facts: [[rangeOf(step), whole(count)]] }),
        })),
    });
    return plot;
  });
  return { axis, plots };
}
