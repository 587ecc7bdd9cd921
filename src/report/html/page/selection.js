// What the address selects in a job: a stretch of time, a collective, a finding, and a rank or a host.

import { asked, go } from "./address.js";

/** @import { Changes } from "./address.js" */
/** @import { Run } from "./data.js" */

export const SOUGHT_KEYS = ["rank", "host"];

/** The tracks of the ranks or the host that the reader looks for. @param {Run} run */
export function soughtTracks(run) {
  const [ranks, sought] = [new Set(asked("rank")?.split(",")), asked("host") ?? undefined];
  return run.ranks.flatMap(({ rank, host }, track) => (ranks.has(`${rank}`) || host === sought ? [track] : []));
}

/** Its group, name and number, which hold in another page of the same run. @param {Run} run @param {number} id */
export function collectiveKey({ collectives: { group, name, index } }, id) {
  return `${group[id]}.${name[id]}.${index[id]}`;
}

/** @param {Run} run */
export function pickedCollective(run) {
  const { group, name, index } = run.collectives;
  const key = asked("collective")?.split(".").map(Number) ?? [];
  const id = index.findIndex((number, at) => number === key[2] && name[at] === key[1] && group[at] === key[0]);
  return id < 0 ? null : id;
}

/** @param {Run} run */
export function shownFinding(run) {
  return run.findings[Number(asked("finding")) - 1];
}

/** @param {Run} run @param {number} from @param {number} to @returns {Changes} */
export function stretchChanges(run, from, to) {
  return { from: `${run.timeOf(from)}`, to: `${run.timeOf(to)}` };
}

/** @param {Run} run */
export function askedStretch(run) {
  const ends = [asked("from") ?? "", asked("to") ?? ""];
  if (!ends.every((end) => /^-?\d{1,20}$/.test(end))) return run.asked;
  const [from, to] = ends.map((end) => Number(BigInt(end) - run.timeOf(0)));
  return { from, to };
}

/**
 * Goes to a stretch of the timeline, with a margin, and selects only what `changes` does.
 * @param {Run} run @param {number} from @param {number} to @param {Changes} changes
 */
export function visit(run, from, to, changes = {}) {
  const nothing = { collective: null, finding: null, rank: null, host: null, row: null };
  const margin = (to - from) * (changes.finding ? 0.25 : changes.collective ? 0.6 : 0.05);
  const stretch = stretchChanges(run, Math.max(0, from - margin), Math.min(Math.max(to, run.length), to + margin));
  go("timeline", { ...nothing, ...stretch, ...changes });
}
