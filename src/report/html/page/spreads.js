// Tables of distributions: of skew by collective, and of rail windows.

import { el, section, table } from "./dom.js";
import { counted, duration, whole } from "./format.js";
import { histograms } from "./histogram.js";
import { doubts } from "./prose.js";

/** @import { Run } from "./data.js" */
/** @import { Rails, WindowKind } from "./summary.js" */

/** @param {Run} run */
export function skewByCollective({ kinds, ranks }) {
  const { axis, plots } = histograms(kinds);
  const rows = kinds.map(({ name, count, median, p99, skew, wait, transfer }, at) => [
    name,
    plots[at],
    whole(count),
    ...[median, p99, skew, wait / ranks.length, transfer / ranks.length].map((time) => duration(time)),
  ]);
  return section(
    "skew",
    "Skew",
    "Skew is the latest member's start minus the earliest's. Bars count occurrences, each row to its own scale. " +
      "Wait and transfer are the mean rank's, hidden by compute or not.",
    table(["Collective", axis, "Count", "Median", "p99", "Total skew", "Wait", "Transfer"], 2, rows),
  );
}

/** @param {WindowKind[]} kinds */
function windowsByKind(kinds) {
  const { axis, plots } = histograms(kinds);
  const rows = kinds.map(({ name, count, negative, median, p99 }, at) => [
    name,
    plots[at],
    ...[count, negative].map(whole),
    ...[median, p99].map((time) => duration(time)),
  ]);
  if (rows.length === 0) return el("p", "note", "There are none.");
  return table(["Window", axis, "Count", "Negative", "Median", "p99"], 2, rows);
}

/** @param {Rails} found */
export function railWindows({ nodes, clock_error, paused, node_kinds, kinds, rails, warnings }) {
  const railRows = rails.map(({ rail, circuits, windows, negative, disjoint, quantiles }) => [
    `Rail ${rail}`,
    ...[circuits, windows, negative, disjoint].map(whole),
    ...quantiles.map((time) => (time === null ? "–" : duration(time))),
  ]);
  const counts = ["Circuits", "Windows", "Negative", "Disjoint"];
  return section(
    "rails",
    "Rail windows",
    "Idle time between one parallelism's traffic and the next: " +
      `${counted(rails.length, "rail")} on ${counted(nodes, "node")}` +
      `${clock_error ? `, with clocks within ${duration(clock_error)}` : ""}. A negative window counts as 0.`,
    ...doubts(warnings),
    el("h3", "", "Node windows"),
    el("p", "note", "How long one node's port has to be set anew. Use these to choose a switch."),
    windowsByKind(node_kinds),
    el("h3", "", "Rail-wide windows"),
    el(
      "p",
      "note",
      "From any circuit on a rail to the next of another kind, as in the Opus study. " +
        "A disjoint one lies between circuits with no node in common, and is no port's window.",
      paused && " Unlike node windows, these include the proxy's pause between iterations.",
    ),
    windowsByKind(kinds),
    table(["Rail", ...counts, "Least", "p25", "Median", "p75", "p99", "Most"], 1, railRows),
  );
}
