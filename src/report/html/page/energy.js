// What the meters measured, what they cover, and the estimated share of each kind of operation.

import { el, facts, section, table } from "./dom.js";
import { capitalised, counted, duration, figure, percent } from "./format.js";
import { doubts, prose } from "./prose.js";

/** @import { Energy } from "./summary.js" */

const MOST_METERS = 200;

/** @param {Energy["meters"]} meters */
function meterTable(meters) {
  const failedFirst = meters.toSorted((a, b) => Number(a.joules !== null) - Number(b.joules !== null));
  const rows = failedFirst
    .slice(0, MOST_METERS)
    .map(({ name, host, part, ranks, joules, failure }) => [
      name,
      host,
      `the ${part} of ${ranks}`,
      failure !== null && prose(failure),
      joules === null ? "–" : figure(joules, "J"),
    ]);
  return table(["Meter", "Host", "Covers", "Failure", "Measured"], 4, rows);
}

/** @param {Energy} energy */
export function energyByKind({ measured_joules, measured_ns, whole, parts, fit, kinds, meters, warnings }) {
  /** @param {number[]} ends @param {string} unit */
  const interval = ([low, high], unit) => `${figure(low)} to ${figure(high, unit)}`;
  const rows = kinds.map(({ name, watts, watts_interval, joules, joules_interval }) => {
    const [bar, range] = [el("b"), el("i")];
    const [low, high] = joules_interval.map((end) => Math.max(0, Math.min(1, end / measured_joules)));
    bar.style.width = percent(joules / measured_joules);
    Object.assign(range.style, { left: percent(low), width: percent(high - low) });
    return [
      name,
      el("div", "share", bar, range),
      percent(joules / measured_joules),
      figure(watts, "W"),
      interval(watts_interval, "W"),
      figure(joules, "J"),
      interval(joules_interval, "J"),
    ];
  });
  const working = counted(meters.filter(({ joules }) => joules !== null).length, "meter");
  const watts = figure((measured_joules / measured_ns) * 1e9, "W");
  return section(
    "energy",
    "Energy",
    "Only the total is measured. The shares are estimates, and a power comes on top of idle while all ranks do that. " +
      "Emulated compute does not draw the power of real compute.",
    facts([
      [
        "Measured",
        `${figure(measured_joules, "J")} in the measured iterations (${duration(measured_ns)}), ${watts} on average`,
      ],
      [
        "Covers",
        `${parts.join(", ")} of ${whole ? "every rank" : "only part of the job"}, by ${working}, and nothing else`,
      ],
      ["Fit", capitalised(fit)],
    ]),
    ...doubts(warnings),
    table(["Operation", "", "Share", "Power", "95% interval", "Energy", "95% interval"], 2, rows),
    el("h3", "", meters.length > MOST_METERS ? `${MOST_METERS} of ${counted(meters.length, "meter")}` : "Meters"),
    meterTable(meters),
  );
}
