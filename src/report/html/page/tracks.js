// Draws one row of the timeline: events where they are kept and can be told apart, and bins elsewhere.

import { cellOf, firstFrom, nameOf, oncePerRow, PARTS, waitAndTransfer } from "./data.js";
import { capitalised, duration, exactly, size } from "./format.js";

/** @import { Surface, View } from "./canvas.js" */
/** @import { Run, Track } from "./data.js" */
/** @import { Spot, Tip } from "./tip.js" */

export const TRACK_HEIGHT = 33;

/** A lane's top and height within its row. @param {Track} track @param {number} lane */
function laneBox({ lanes }, lane) {
  return lane === 0 ? [3, 9] : [13 + ((lane - 1) * 18) / lanes, 18 / lanes - 1];
}

/** The parts of a stretch in which a track's events are not kept. @param {Track} track @param {View} view */
function gapsOf({ covered }, { from, to }) {
  const gaps = [];
  for (let at = 0; at <= covered.length; at += 2) {
    const gap = [Math.max(from, covered[at - 1] ?? from), Math.min(to, covered[at] ?? to)];
    if (gap[0] < gap[1]) gaps.push(gap);
  }
  return gaps;
}

/** Gives a row's mean shares, laid out as a track's percents are. @param {Run} run */
export function meanShares(run) {
  return oncePerRow((tracks) => {
    const sums = new Float32Array(PARTS.length * run.bins.count);
    for (const track of tracks) {
      const { percents } = run.tracks[track];
      for (let at = 0; at < sums.length; at++) sums[at] += percents[at];
    }
    return sums.map((sum) => sum / (100 * tracks.length));
  });
}

/** One moment's picture of the run. */
export class Scene {
  /**
   * @param {Run} run @param {ReturnType<typeof meanShares>} sharesOf
   * @param {View} view @param {number} width @param {number | null} picked
   */
  constructor(run, sharesOf, view, width, picked) {
    this.run = run;
    this.sharesOf = sharesOf;
    this.view = view;
    /** The part of the view that was recorded. */
    this.recorded = { from: view.from, to: Math.min(view.to, run.length) };
    this.width = width;
    this.picked = picked;
    this.scale = width / (view.to - view.from);
    const isSparse = (/** @type {Track} */ { start }) =>
      firstFrom(start, view.to) - firstFrom(start, view.from) < width;
    const isClose = run.bins.step * this.scale > 8 && view.to - view.from < run.length;
    this.showsEvents = isClose || ((run.isWhole || picked !== null) && run.tracks.every(isSparse));
    /** The track whose events stand for a row: the one of which the page holds most. */
    this.standIn = oncePerRow((tracks) => {
      const lacking = tracks.map((track) => this.lacking(track));
      return tracks[lacking.indexOf(lacking.reduce((a, b) => Math.min(a, b)))];
    });
  }

  /** The share of the view for which the page lacks a track's events. @param {number} track */
  lacking(track) {
    const { from, to } = this.recorded;
    if (to <= from) return 0;
    return gapsOf(this.run.tracks[track], this.recorded).reduce((sum, gap) => sum + gap[1] - gap[0], 0) / (to - from);
  }

  /** Kept near the canvas, since a rectangle far beyond it is drawn inexactly. @param {number} time */
  x(time) {
    return Math.max(-9, Math.min(this.width + 9, (time - this.view.from) * this.scale));
  }

  /** A row's bins where it shows no events, joined until they are wide enough to see. @param {number[]} tracks */
  binsOf(tracks) {
    const [{ bins }, all] = [this.run, this.sharesOf(tracks)];
    const stride = Math.max(1, Math.ceil(1.5 / (bins.step * this.scale)));
    const { from, to } = this.recorded;
    const gaps = this.showsEvents ? gapsOf(this.run.tracks[this.standIn(tracks)], this.recorded) : [[from, to]];
    const found = [];
    for (const gap of gaps) {
      const first = Math.max(0, Math.floor((gap[0] - bins.start) / bins.step / stride) * stride);
      for (let bin = first; bin < bins.count && bins.start + bin * bins.step < gap[1]; bin += stride) {
        const count = Math.min(bins.count - bin, stride);
        const [start, end] = [cellOf(this.run, bins, bin)[0], cellOf(this.run, bins, bin + count - 1)[1]];
        const shares = PARTS.map((_, part) => {
          let sum = 0;
          for (let at = bin; at < bin + count; at++) sum += all[part * bins.count + at];
          return sum / count;
        });
        const [left, right] = [Math.max(start, gap[0]), Math.min(end, gap[1])].map((time) => Math.round(this.x(time)));
        found.push({ start, end, left, right, shares });
      }
    }
    return found;
  }

  /** The places of a track's events in view. @param {Track} track */
  eventsOf({ reach, start, length }) {
    const places = [];
    for (let at = firstFrom(reach, this.view.from); start[at] <= this.view.to; at++) {
      if (start[at] + length[at] >= this.view.from) places.push(at);
    }
    return places;
  }

  /** @param {Track} track @param {number} at @param {number} top */
  boxOf(track, at, top) {
    const [left, right] = [this.x(track.start[at]), this.x(track.start[at] + track.length[at])];
    const [y, height] = track.collective[at] === this.picked ? [13, 17] : laneBox(track, track.lane[at]);
    return [left, top + y, right - left > 3 ? right - left - 0.75 : Math.max(right - left, 0.6), height];
  }

  /** @param {Surface} surface @param {number[]} tracks @param {number} top */
  draw(surface, tracks, top) {
    const { pen, colour } = surface;
    pen.globalAlpha = this.showsEvents ? 0.3 : 1;
    for (const { left, right, shares } of this.binsOf(tracks)) {
      let floor = top + TRACK_HEIGHT - 3;
      shares.forEach((share, part) => {
        const height = share * (TRACK_HEIGHT - 5);
        floor -= height;
        pen.fillStyle = colour(PARTS[part]);
        if (height > 0) pen.fillRect(left, floor, right - left, height);
      });
    }
    pen.globalAlpha = 1;
    if (this.showsEvents) this.drawEvents(surface, this.run.tracks[this.standIn(tracks)], top);
    if (this.showsEvents && tracks.length > 1 && this.lacking(this.standIn(tracks)) < 1) {
      const label = `e.g. rank ${this.run.ranks[this.standIn(tracks)].rank}`;
      pen.fillStyle = colour("card");
      pen.fillRect(0, top, pen.measureText(label).width + 8, 13);
      pen.fillStyle = colour("muted");
      pen.fillText(label, 3, top + 7);
    }
    pen.fillStyle = colour("rule");
    pen.fillRect(0, top + TRACK_HEIGHT - 1, this.width, 1);
  }

  /** @param {Surface} surface @param {Track} track @param {number} top */
  drawEvents({ pen, colour }, track, top) {
    /** @param {number} at */
    const drawEvent = (at) => {
      const [[left, y, width, height], id] = [this.boxOf(track, at, top), track.collective[at]];
      const { role } = this.run.ops[track.op[at]];
      if (id < 0 && role !== "wait") {
        pen.fillStyle = colour(role === "compute" ? "compute" : "unmatched");
        return pen.fillRect(left, y, width, height);
      }
      if (id === this.picked) pen.clearRect(left, y, width, height);
      // Wait is thinner than transfer, so that colour is not all that tells them apart.
      const waits = id < 0 ? width : Math.max(0, Math.min(width, this.x(this.run.collectives.latest[id]) - left));
      pen.fillStyle = colour("wait");
      pen.fillRect(left, y + height / 4, waits, height / 2);
      pen.fillStyle = colour("transfer");
      pen.fillRect(left + waits, y, width - waits, height);
      pen.strokeStyle = colour("text");
      if (id === this.picked) pen.strokeRect(left, y, width, height);
    };
    const [places, isPicked] = [
      this.eventsOf(track),
      (/** @type {number} */ at) => track.collective[at] === this.picked,
    ];
    pen.globalAlpha = this.picked === null ? 1 : 0.55;
    places.filter((at) => !isPicked(at)).forEach(drawEvent);
    pen.globalAlpha = 1;
    places.filter(isPicked).forEach(drawEvent);
  }

  /** @param {number[]} tracks @param {number} top @param {(collective: number) => void} pick @returns {Spot[]} */
  spots(tracks, top, pick) {
    const standIn = this.standIn(tracks);
    const track = this.run.tracks[standIn];
    const events = (this.showsEvents ? this.eventsOf(track) : []).map((at) => ({
      box: this.boxOf(track, at, top),
      tip: () => this.eventTip(standIn, at),
      act: track.collective[at] >= 0 && (() => pick(track.collective[at])),
    }));
    const bins = this.binsOf(tracks).map(({ start, end, left, right, shares }) => ({
      box: [left, top + 1, right - left, TRACK_HEIGHT - 3],
      tip: () => this.binTip(tracks, start, end, shares),
    }));
    return [...events, ...bins].sort((a, b) => a.box[0] - b.box[0]);
  }

  /** @param {number[]} tracks @param {number} start @param {number} end @param {number[]} shares @returns {Tip} */
  binTip(tracks, start, end, shares) {
    /** @type {Tip["facts"]} */
    const parts = shares.map((share, part) => [capitalised(PARTS[part]), share > 0 && `${Math.round(100 * share)}%`]);
    const bin = `${exactly(this.run.timeOf(start))}, for ${duration(end - start)}`;
    return { title: nameOf(this.run, tracks), facts: [["From", bin], ...parts] };
  }

  /** @param {number} track @param {number} at @returns {Tip} */
  eventTip(track, at) {
    const { run } = this;
    const { start, length, op, collective } = run.tracks[track];
    const [{ name, role, stream, bytes }, id] = [run.ops[op[at]], collective[at]];
    const parts = id < 0 ? [] : waitAndTransfer(start[at], start[at] + length[at], run.collectives.latest[id]);
    const [wait = null, transfer = null] = parts.map((time) => exactly(time));
    const isCommunication = role === "communication";
    return {
      title: `${run.names[name]}${id >= 0 ? ` #${run.collectives.index[id]}` : isCommunication ? " (not matched)" : ""}`,
      facts: [
        ["On", `${nameOf(run, [track])}, stream ${stream}`],
        ["Start", exactly(run.timeOf(start[at]))],
        ["Duration", exactly(length[at])],
        ["Wait", wait],
        ["Transfer", transfer],
        ["Size", isCommunication && bytes !== null && size(bytes)],
      ],
    };
  }
}
