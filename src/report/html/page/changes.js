// What changed since an earlier run.

import { el, facts, section, table } from "./dom.js";
import { duration, figure } from "./format.js";
import { doubts, paragraph } from "./prose.js";

/** @import { Metric, Summary } from "./summary.js" */

/** @param {string} title @param {Metric[]} metrics */
function metricTable(title, metrics) {
  const rows = metrics.map(({ name, is_rate, a, b, change, noise, exceeds_noise, worse }) => {
    const bars = [a, b].map((value) => {
      const bar = el("b");
      bar.style.width = `${(100 * (value ?? 0)) / (Math.max(a ?? 0, b ?? 0) || 1)}%`;
      return bar;
    });
    return [
      name,
      el("div", "share pair", ...bars),
      ...[a, b].map((value) => (value === null ? "–" : is_rate ? figure(value, "GB/s") : duration(value))),
      change === null ? "–" : `${change < 0 ? "" : "+"}${change.toFixed(1)}%`,
      noise === null ? "unknown" : `±${noise.toFixed(1)}%`,
      exceeds_noise && el("mark", worse ? "" : "good", worse ? "worse" : "better"),
    ];
  });
  return rows.length > 0 && table([title, "A above B", "A", "B", "Change", "Noise", "Beyond noise"], 2, rows);
}

/** @param {Summary} summary */
export function changesSince({ changes, network, warnings: said }) {
  if (!changes) return null;
  const [{ words, sides, metrics, breakdown }, title] = [changes, network ? "Figure" : "Mean of an iteration"];
  const warnings = changes.warnings.filter(({ message }) => !said.some((one) => one.message === message));
  return section(
    "changes",
    "Changes",
    "The rest of this page is of B.",
    el("h3", "outcome", words[0]),
    ...words.slice(1).map((line) => paragraph(line)),
    facts([
      ["A", sides[0]],
      ["B", sides[1]],
    ]),
    ...doubts(warnings),
    metricTable(title, metrics),
    metricTable("The mean rank's time in an iteration", breakdown),
  );
}
