// Draws on the timeline what each rank of a hung job was in, by the name and number that the text gives it.

import { nameOf, oncePerRow } from "./data.js";
import { capitalised, counted, exactly } from "./format.js";
import { TRACK_HEIGHT } from "./tracks.js";

/** @import { Surface } from "./canvas.js" */
/** @import { Run } from "./data.js" */
/** @import { Hang } from "./summary.js" */
/** @import { Spot } from "./tip.js" */
/** @import { Scene } from "./tracks.js" */

export class StuckLayer {
  /** @param {Run} run @param {Hang} hang */
  constructor(run, hang) {
    this.run = run;
    this.hang = hang;
    const view = run.findings.find(({ cause }) => cause === "hang")?.view;
    const isOpen = hang.stuck.some(({ to, wait }) => to === null && wait !== null);
    /** Where the record ends before the waits do, the timeline goes on to make room for them. */
    this.end = run.length + (isOpen ? Math.ceil(0.6 * (run.length - (view?.from ?? 0))) : 0);
    const ofTrack = new Map(hang.stuck.toReversed().map((one) => [one.track, one]));
    this.ofRow = oncePerRow((tracks) => tracks.flatMap((track) => ofTrack.get(track) ?? []));
  }

  /** @param {Scene} scene @param {number[]} tracks @param {number} top */
  find(scene, tracks, top) {
    const all = this.ofRow(tracks);
    const one = all.find(({ track }) => track === scene.standIn(tracks)) ?? all[0];
    if (!one) return null;
    const [left, right] = [scene.x(one.from), scene.x(one.to ?? this.end)];
    if (right < 0 || left > scene.width) return null;
    const wait = one.wait === null ? null : this.hang.waits[one.wait];
    const nameIn = (/** @type {number | null} */ place) => this.hang.waits[place ?? -1]?.name;
    const fault = this.hang.culprits.find(({ track }) => track === one.track)?.fault;
    const others = tracks.length - all.filter((other) => nameIn(other.wait) === wait?.name).length;
    const label = `${wait ? `stuck in ${wait.name}` : fault}${others > 0 ? `, but for ${counted(others, "rank")}` : ""}`;
    return { ...one, wait, label, box: [left, top + 13, Math.max(3, right - left), TRACK_HEIGHT - 16] };
  }

  /** @param {Surface} surface @param {Scene} scene @param {number[]} tracks @param {number} top */
  draw({ pen, colour }, scene, tracks, top) {
    const found = this.find(scene, tracks, top);
    if (!found) return;
    const [left, y, width, height] = found.box;
    pen.fillStyle = colour(found.wait ? "stuck" : "bad-ground");
    pen.fillRect(left, y, width, height);
    pen.fillStyle = colour(found.wait ? "on-stuck" : "bad");
    const start = Math.max(0, left) + 6;
    const room = Math.min(scene.width, left + width) - start - 4;
    if (room > 0.6 * pen.measureText(found.label).width) pen.fillText(found.label, start, y + height / 2 + 0.5, room);
  }

  /** It takes the place of the event, which has no other number then. @param {Scene} scene @param {number[]} tracks @param {number} top @param {Spot[]} spots @returns {Spot[]} */
  among(scene, tracks, top, spots) {
    const found = this.find(scene, tracks, top);
    if (!found) return spots;
    const { track, from, to, wait, label, box } = found;
    const start = exactly(this.run.timeOf(from));
    /** @type {Spot["tip"]} */
    const tip = () => ({
      title: capitalised(label),
      facts: [
        ["On", nameOf(this.run, [track])],
        ["Waits in", wait && `${wait.place}, ${wait.whom}`],
        to === null ? ["Its record ends", start] : ["Start", start],
        ["Duration", to !== null && `${exactly(to - from)}, and it never finished`],
      ],
    });
    return [...spots.filter((spot) => spot.box[0] < box[0] || spot.box[1] < box[1]), { box, tip }];
  }
}
