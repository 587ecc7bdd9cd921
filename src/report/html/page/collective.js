// The worst occurrences, and the members of the collective that is picked.

import { membersOf, nameOf, waitAndTransfer } from "./data.js";
import { el, facts, section, table } from "./dom.js";
import { counted, duration, exactly, inColumn, size, unitOf, whole } from "./format.js";
import { collectiveKey, visit } from "./selection.js";

/** @import { Run } from "./data.js" */
/** @import { Group } from "./summary.js" */

const MOST_MEMBERS = 256;

/** @param {Group} group */
function groupName({ label, ranks, inferred }) {
  return `${label === null ? "" : `${label}: `}${ranks}${inferred ? " (inferred)" : ""}`;
}

/** @param {Run} run @param {number} id */
function lastOf(run, id) {
  const track = run.collectives.lastTrack[id];
  if (run.collectives.skew[id] === 0) return "none";
  return track < 0 ? "unsure: within the clocks' error" : nameOf(run, [track]);
}

/** Starts have one unit all over the page. @param {Run} run @param {number} time */
function startInColumn(run, time) {
  return inColumn(run.timeOf(time), unitOf(Number(run.timeOf(run.length))));
}

/** @param {Run} run @param {number} id @param {HTMLElement} closer */
export function collectivePanel(run, id, closer) {
  const { name, index, group, skew, latest, members: counts } = run.collectives;
  const members = membersOf(run, id);
  const earliest = latest[id] - skew[id];
  const unit = unitOf(members.reduce((longest, { end }) => Math.max(longest, end - earliest), 0));
  const rows = members.slice(0, MOST_MEMBERS).map(({ track, start, end, op }) => {
    const { pid, process, clock_error } = run.ranks[track];
    return [
      nameOf(run, [track]),
      pid !== null && `${process ?? "pid"} ${pid}`,
      startInColumn(run, start),
      ...[start - earliest, ...waitAndTransfer(start, end, latest[id])].map((time) => inColumn(BigInt(time), unit)),
      clock_error > 0 && `±${duration(clock_error)}`,
      op.bytes !== null && size(op.bytes),
    ];
  });
  const listed = rows.length < counts[id] ? `, of which ${whole(rows.length)} are listed` : "";
  return [
    el("h3", "", el("span", "", `${run.names[name[id]]} #${index[id]}`), closer),
    facts([
      ["Group", `${groupName(run.groups[group[id]])}; ${counted(counts[id], "member")}${listed}`],
      ["Skew", exactly(skew[id])],
      ["Last to arrive", lastOf(run, id)],
      ["First start", `${BigInt(run.origin) + run.timeOf(earliest)}ns on the clock of rank ${run.ranks[0].rank}`],
    ]),
    table(["Member", "Process", "Start", "Late by", "Wait", "Transfer", "Clock error", "Size"], 2, rows),
  ];
}

/** @param {Run} run @param {number} id */
function visitCollective(run, id) {
  const from = run.collectives.latest[id] - run.collectives.skew[id];
  const to = membersOf(run, id).reduce((last, { end }) => Math.max(last, end), run.collectives.latest[id]);
  visit(run, from, to, { collective: collectiveKey(run, id) });
}

/** @param {Run} run */
export function worstOccurrences(run) {
  const { name, index, group, skew, latest } = run.collectives;
  const ids = run.occurrences
    .toSorted((a, b) => Number(a.pair) - Number(b.pair) || skew[b.collective] - skew[a.collective])
    .map(({ collective }) => collective);
  const rows = ids.map((id) => [
    `${run.names[name[id]]} #${index[id]}`,
    groupName(run.groups[group[id]]),
    lastOf(run, id),
    startInColumn(run, latest[id] - skew[id]),
    duration(skew[id]),
  ]);
  const header = ["Collective", "Group", "Last to arrive", "Start", "Skew"];
  const pairs = run.occurrences.some(({ pair }) => pair) ? " Pipeline pairs come last: they wait by design." : "";
  return section(
    "worst",
    "Worst skews",
    ids.length > 0 ? `The greatest of each collective. Pick one to see it.${pairs}` : "None is listed.",
    ids.length > 0 && table(header, 3, rows, (row) => visitCollective(run, ids[row])),
  );
}
