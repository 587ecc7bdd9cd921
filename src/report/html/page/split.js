// Each rank's time, by what it went to.

import { drawTick } from "./canvas.js";
import { nameOf, oncePerRow } from "./data.js";
import { el, legend, section, swatch } from "./dom.js";
import { capitalised, duration, percent } from "./format.js";
import { RowChart } from "./rows.js";

/** @import { Run } from "./data.js" */
/** @import { Tip } from "./tip.js" */

/** @param {number[]} numbers */
export function total(numbers) {
  return numbers.reduce((sum, number) => sum + number, 0);
}

/** What a time may go to, each with its colour and its amount in a rank's or a step's `time`. @param {Run} run */
export function usesOf(run) {
  const uses = ["compute", "transfer", "wait", "idle"].map((name, at) => ({
    name,
    colour: name,
    of: (/** @type {number[]} */ time) => time[at],
  }));
  const outside = {
    ...uses[0],
    name: "outside communication",
    of: (/** @type {number[]} */ time) => time[0] + time[3],
  };
  return run.records_compute ? uses : [outside, uses[1], uses[2]];
}

/** @param {Run} run @param {number[]} time @returns {Tip["facts"]} */
export function useFacts(run, time) {
  return usesOf(run).map(({ name, of }) => [
    capitalised(name),
    of(time) >= 1 && `${duration(of(time))} (${percent(of(time) / total(time))})`,
  ]);
}

/** @param {Run} run @returns {[HTMLElement, string][]} */
export function useSigns(run) {
  return usesOf(run).map(({ name, colour }) => [swatch(colour), name]);
}

/** @param {Run} run */
export function timeByRank(run) {
  const [rowHeight, uses] = [22, usesOf(run)];
  const meanOf = oncePerRow((tracks) =>
    [0, 1, 2, 3].map((part) => total(tracks.map((track) => run.ranks[track].time[part])) / tracks.length),
  );
  const longest = run.ranks.reduce((most, { time }) => Math.max(most, total(time)), 0);
  if (longest === 0) return null;

  const chart = new RowChart(run, {
    section: "time",
    description: "Each rank's time, by what it went to",
    rowHeight,
    axis(surface) {
      for (const share of [0, 0.25, 0.5, 0.75, 1])
        drawTick(surface, share * surface.width, duration(share * longest, 3));
      return "Time";
    },
    row({ pen, width, colour }, tracks, top) {
      let left = 0;
      for (const use of uses) {
        const time = use.of(meanOf(tracks));
        const [length, label] = [(time / longest) * width, percent(time / total(meanOf(tracks)))];
        pen.fillStyle = colour(use.colour);
        pen.fillRect(left, top + 2, length, rowHeight - 4);
        pen.fillStyle = colour(`on-${use.colour}`);
        if (length > pen.measureText(label).width + 10) pen.fillText(label, left + 5, top + rowHeight / 2 + 0.5);
        left += length;
      }
    },
    spots(tracks, top, width) {
      const title = `${tracks.length > 1 ? "Mean of " : ""}${nameOf(run, tracks)}`;
      return [
        { box: [0, top + 1, width, rowHeight - 2], tip: () => ({ title, facts: useFacts(run, meanOf(tracks)) }) },
      ];
    },
  }).followSearch();
  return section(
    "time",
    "Time by rank",
    "Each moment counts once, so communication that compute hides is not shown. " +
      "Wait is for a collective's last member: the rank that waits least holds the others up.",
    chart.element,
    el("div", "under", legend(useSigns(run))),
  );
}
