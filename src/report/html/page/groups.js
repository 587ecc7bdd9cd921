// The groups, with those of the ranks that matter first.

import { watch } from "./address.js";
import { el, fill, section, table } from "./dom.js";
import { capitalised, counted, duration, whole } from "./format.js";
import { SOUGHT_KEYS, soughtTracks } from "./selection.js";

/** @import { Run } from "./data.js" */
/** @import { Group } from "./summary.js" */

const MOST_GROUPS = 200;

/** @param {Run} run @param {Group[]} groups */
function groupTable(run, groups) {
  const sought = new Set(soughtTracks(run));
  const isBlamed = (/** @type {number} */ track) => ["straggler", "culprit"].includes(run.ranks[track].mark ?? "");
  const entries = groups.map((group) => {
    const [found, blamed] = [group.tracks.find((track) => sought.has(track)), group.tracks.find(isBlamed)];
    const order = [found !== undefined, blamed !== undefined, group.slow_factor, !group.pair, group.skew].map(Number);
    return { group, found, blamed, order };
  });
  entries.sort((a, b) => a.order.reduce((lead, value, at) => lead || b.order[at] - value, 0));
  const rows = entries.slice(0, MOST_GROUPS).map(({ group, found, blamed }) => {
    const marks = [
      found !== undefined && el("mark", "plain", `has rank ${run.ranks[found].rank}`),
      blamed !== undefined && el("mark", "", `has ${run.ranks[blamed].mark} ${run.ranks[blamed].rank}`),
      group.slow_factor !== null && el("mark", "", `transfers take ${group.slow_factor.toFixed(2)} times as long`),
      group.inferred && el("mark", "plain", "inferred"),
    ];
    const times = [group.skew, group.wait / group.tracks.length, group.transfer / group.tracks.length];
    return [
      capitalised(group.ranks),
      group.label,
      marks.some(Boolean) && el("span", "marks", ...marks),
      whole(group.count),
      ...times.map((time) => duration(time)),
    ];
  });
  return table(["Group", "Label", "", "Count", "Total skew", "Wait", "Transfer"], 3, rows);
}

/** @param {Run} run */
export function skewByGroup(run) {
  const groups = run.groups.filter(({ count }) => count > 0);
  if (groups.length < 2) return null;
  const holder = el("div");
  watch(SOUGHT_KEYS, () => fill(holder, [groupTable(run, groups)]));
  return section(
    "groups",
    "Groups",
    `${groups.length > MOST_GROUPS ? `${MOST_GROUPS} of ` : ""}${counted(groups.length, "group")}: ` +
      "those of a rank that you look for, of a straggler, with slow transfers, and then with the most skew. " +
      "Wait and transfer are the mean member's.",
    holder,
  );
}
