// Says where the page lacks the events in view, and gives the command that includes them.

import { roundStep } from "./canvas.js";
import { el } from "./dom.js";
import { exactly } from "./format.js";

/** @import { Scene } from "./tracks.js" */

/** For more events than this, the command keeps only the ranks that have rows. */
const MOST_ASKED_EVENTS = 1_000_000;
const MOST_ASKED_RANKS = 64;

/** @param {Scene} scene @param {number[][]} rows */
function keepCommand({ run, recorded: { from, to }, standIn }, rows) {
  const step = BigInt(Math.round(roundStep(Math.max(1, (to - from) / 100))));
  const ends = [run.timeOf(from) / step - 1n, run.timeOf(to) / step + 1n].map((steps) => exactly(steps * step));
  const ranks = new Set(rows.slice(0, MOST_ASKED_RANKS).map((tracks) => run.ranks[standIn(tracks)].rank));
  const isMuch = (run.events * (to - from)) / run.length > MOST_ASKED_EVENTS;
  return `${run.command} --keep=${ends.join("..")}${isMuch ? ` --keep-ranks=${[...ranks].join(",")}` : ""} -o part.html`;
}

/** @param {Scene} scene @param {number[][]} inView The tracks of each row. @param {number[][]} all */
export function missingEvents(scene, inView, all) {
  // Less than a pixel is missed by nobody.
  const shares = inView.map((tracks) => scene.lacking(scene.standIn(tracks)));
  if (!scene.showsEvents || shares.every((share) => share * scene.width < 1)) return null;
  const what = shares.every((share) => share === 1) ? "does not hold the events" : "holds only some events";
  return {
    words: `This page ${what} of this stretch, and draws the rest as pale bins. To include them, run `,
    command: keepCommand(scene, [...inView, ...all.slice(0, MOST_ASKED_RANKS)]),
  };
}

/** @param {NonNullable<ReturnType<typeof missingEvents>>} missing */
export function missingNotice({ words, command }) {
  return el("p", "missing", words, Object.assign(el("code", "", command), { tabIndex: 0, onfocus: selectAll }));
}

/** @param {FocusEvent} event */
function selectAll({ target }) {
  if (target instanceof Node) getSelection()?.selectAllChildren(target);
}
