// Reads what packed.rs wrote. Times are whole nanoseconds from the start of the picture, which a double holds
// exactly; the start itself is a BigInt.

import { counted, rankOnHost } from "./format.js";

/** @import { Grid, Job } from "./summary.js" */
/** @typedef {Awaited<ReturnType<typeof unpack>>} Run */
/** @typedef {ReturnType<typeof readTrack>} Track */

export const PARTS = ["compute", "transfer", "wait", "unmatched"];

const TENS = Array.from({ length: 19 }, (_, power) => 10 ** power);
/** Most ranks of a large job keep no event, and share this. */
const NO_NUMBERS = new Float64Array(0);

/** @param {number} count */
function listOf(count) {
  return count > 0 ? new Float64Array(count) : NO_NUMBERS;
}

class Numbers {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  // Bit operators would cut the number to 32 bits.
  next() {
    let byte = this.bytes[this.at++];
    const isNegative = byte & 1;
    let magnitude = (byte & 127) >> 1;
    for (let scale = 64; byte > 127; scale *= 128) {
      byte = this.bytes[this.at++];
      magnitude += (byte & 127) * scale;
    }
    return isNegative ? -magnitude - 1 : magnitude;
  }

  /** @template {Float64Array | Uint8Array} List @param {List} list */
  into(list) {
    for (let at = 0; at < list.length; at++) list[at] = this.next();
    return list;
  }

  /** @param {number} count */
  list(count) {
    return this.into(listOf(count));
  }

  /** @param {number} count */
  steps(count) {
    const list = this.list(count);
    for (let at = 1; at < count; at++) list[at] += list[at - 1];
    return list;
  }
}

/** @param {Numbers} numbers */
function readCollectives(numbers) {
  const count = numbers.next();
  const latest = numbers.steps(count);
  const [skew, name, group, index, members, lastTrack] = Array.from({ length: 6 }, () => numbers.list(count));
  return { latest, skew, name, group, index, members, lastTrack };
}

/** @param {Numbers} numbers @param {Job} job */
function readTrack(numbers, job) {
  // All bins of one of `PARTS`, then all of the next.
  const percents = numbers.into(new Uint8Array(PARTS.length * job.bins.count));
  const lateness = numbers.list(job.columns.count).map((code) => (code % 1000) * TENS[Math.trunc(code / 1000)]);
  const [spans, count] = [numbers.next(), numbers.next()];
  const covered = numbers.steps(2 * spans);
  const [start, length, op] = [numbers.steps(count), numbers.list(count), numbers.list(count)];
  const collective = listOf(count).fill(-1);
  // The latest end so far rises, so the first event in view can be found by bisection.
  const reach = listOf(count);
  // Lane 0 is compute's. Communication takes the first lane that is free, of three at most.
  const lane = listOf(count);
  const laneEnds = [-Infinity];
  for (let at = 0, last = 0; at < count; at++) {
    const [end, { role }] = [start[at] + length[at], job.ops[op[at]]];
    reach[at] = at > 0 ? Math.max(reach[at - 1], end) : end;
    if (role === "compute") continue;
    if (role === "communication") {
      last += numbers.next();
      collective[at] = last;
    }
    const free = laneEnds.findIndex((laneEnd) => laneEnd <= start[at]);
    const taken = free < 0 ? Math.min(laneEnds.length, 2) : free;
    laneEnds[taken] = Math.max(laneEnds[taken] ?? end, end);
    lane[at] = taken + 1;
  }
  return { percents, lateness, covered, start, length, op, collective, reach, lane, lanes: laneEnds.length };
}

/** The first place in an ascending list whose value is at least `value`. @param {Float64Array} list @param {number} value */
export function firstFrom(list, value) {
  let [low, high] = [0, list.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (list[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** @param {string} id */
export function embedded(id) {
  const binary = atob(document.getElementById(id)?.textContent ?? "");
  const gzipped = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) gzipped[at] = binary.charCodeAt(at);
  return new Response(new Blob([gzipped]).stream().pipeThrough(new DecompressionStream("gzip")));
}

/** @param {Job} job */
export async function unpack(job) {
  const numbers = new Numbers(new Uint8Array(await embedded("packed").arrayBuffer()));
  const collectives = readCollectives(numbers);
  const tracks = job.ranks.map(() => readTrack(numbers, job));
  const base = BigInt(job.base);
  return {
    ...job,
    length: Math.max(1, job.length),
    collectives,
    tracks,
    kept: tracks.reduce((sum, track) => sum + track.start.length, 0),
    isWhole: tracks.every(({ covered }) => covered[0] <= 0 && covered[1] >= job.length),
    /** As the text report's `start=` counts it. @param {number} time */
    timeOf: (time) => base + BigInt(Math.round(time)),
  };
}

/** The start and end of a bin or a column. @param {Run} run @param {Grid} grid @param {number} at */
export function cellOf(run, { start, step }, at) {
  return [Math.max(0, start + at * step), Math.min(run.length, start + (at + 1) * step)];
}

/** @param {Run} run @param {number[]} tracks */
export function nameOf(run, tracks) {
  return tracks.length > 1 ? counted(tracks.length, "rank") : rankOnHost(run.ranks[tracks[0]]);
}

/** Remembers what `work` makes of a row's tracks, which may be thousands. @template T @param {(tracks: number[]) => T} work */
export function oncePerRow(work) {
  /** @type {WeakMap<number[], T>} */
  const known = new WeakMap();
  return (/** @type {number[]} */ tracks) => {
    const value = known.get(tracks) ?? work(tracks);
    known.set(tracks, value);
    return value;
  };
}

/** Those of a collective's members whose events are kept, the latest first. @param {Run} run @param {number} id */
export function membersOf(run, id) {
  const { latest, skew, group } = run.collectives;
  const members = run.groups[group[id]].tracks.flatMap((track) => {
    const { start, length, op, collective } = run.tracks[track];
    const at = collective.indexOf(id, firstFrom(start, latest[id] - skew[id]));
    return at < 0 ? [] : [{ track, at, start: start[at], end: start[at] + length[at], op: run.ops[op[at]] }];
  });
  return members.sort((a, b) => b.start - a.start);
}

/** A buffered send may end before the last member comes. @param {number} start @param {number} end @param {number} latest */
export function waitAndTransfer(start, end, latest) {
  return [Math.min(latest, end) - start, Math.max(0, end - latest)];
}
