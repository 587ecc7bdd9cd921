// Who waits for whom, as a tree that grows from the cause.

import { watch } from "./address.js";
import { el, fill, section } from "./dom.js";
import { capitalised, counted, rankOnHost } from "./format.js";
import { paragraph, prose } from "./prose.js";
import { SOUGHT_KEYS, soughtTracks } from "./selection.js";

/** @import { Run } from "./data.js" */
/** @import { Hang } from "./summary.js" */

/** Of the waits behind any one, so many are shown at first. */
const MOST_BRANCHES = 6;
/** A longer chain goes on without moving further right. */
const DEEPEST = 8;

/** @param {HTMLElement[]} items @param {string} noun */
function branches(items, noun, depth = 0) {
  const list = (/** @type {HTMLElement[]} */ some) => {
    const element = el("ul", depth > DEEPEST ? "flat" : "");
    fill(element, some);
    return element;
  };
  if (items.length <= MOST_BRANCHES + 1) return items.length > 0 && list(items);
  const rest = el("details", "", el("summary", "", counted(items.length - MOST_BRANCHES, `more ${noun}`)));
  rest.append(list(items.slice(MOST_BRANCHES)));
  return list([...items.slice(0, MOST_BRANCHES), el("li", "", rest)]);
}

/** @param {Run} run @param {Hang} hang */
export function waitTree(run, { culprits, waits }) {
  if (culprits.length + waits.length === 0) return null;
  const nodes = [
    ...culprits.map(({ rank, host, track, fault, words }) => {
      const name = el("b", "", rankOnHost({ rank, host }));
      const box = el("div", "node culprit", name, " ", el("mark", "", fault), ...words.map((one) => paragraph(one)));
      return { box, tracks: [track ?? -1], parent: -1 };
    }),
    ...waits.map(({ ranks, count, tracks, place, whom, behind }) => {
      const words = prose(` wait${count === 1 ? "s" : ""} in ${place}, ${whom}.`);
      const parent = behind?.culprit ?? (behind?.wait === undefined ? -1 : culprits.length + behind.wait);
      return { box: el("div", "node", el("b", "", capitalised(ranks)), words), tracks, parent };
    }),
  ];
  /** @type {number[]} */
  const depths = [];
  for (const { parent } of nodes) depths.push((depths[parent] ?? 0) + 1);
  // What holds a wait up comes before it, so from the end each item is whole before it is needed.
  /** @type {HTMLElement[][]} */
  const [roots, ...children] = Array.from({ length: nodes.length + 1 }, () => []);
  for (const [at, { box, parent }] of [...nodes.entries()].reverse()) {
    (children[parent] ?? roots).push(el("li", "", box, branches(children[at].reverse(), "wait", depths[at])));
  }
  const tree = el("div", "tree", branches(roots.reverse(), "chain"));

  watch(SOUGHT_KEYS, () => {
    const sought = new Set(soughtTracks(run));
    for (const { box, tracks } of nodes) {
      const isLit = box.classList.toggle("lit", sought.size > 0 && tracks.some((track) => sought.has(track)));
      for (let up = isLit && box.closest("details"); up; up = up.parentElement?.closest("details") ?? null)
        up.open = true;
    }
  });
  return section("hang", "Who waits", "Each is held up by the one that it stands under.", tree);
}
