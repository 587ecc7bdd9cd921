// The top of every page: the verdict, then the findings, then what they rest on.

import { button, el, facts } from "./dom.js";
import { capitalised } from "./format.js";
import { doubts, paragraph, prose } from "./prose.js";

/** @import { Child } from "./dom.js" */
/** @import { Summary } from "./summary.js" */

/** So many findings are shown at first. */
const MOST_FINDINGS = 8;

/**
 * @typedef {object} ShownFinding
 * @property {string} title
 * @property {string | null} [share] Of the job's time, that mending it would save.
 * @property {(string | null)[]} [lines]
 * @property {[string, () => void] | null} evidence The words of a button, and what it does.
 */

/** @param {ShownFinding} finding */
function findingItem({ title, share, lines = [], evidence }) {
  const [, bound, figure] = share?.match(/^(\D*)(.*)$/) ?? [];
  return el(
    "li",
    "",
    figure
      ? el("p", "saving", el("small", "", bound), el("b", "", figure), el("small", "", " less time without it"))
      : null,
    el("div", "", el("h3", "", prose(title)), ...lines.map((line) => line !== null && paragraph(line))),
    evidence && button(...evidence),
  );
}

/** @param {Summary} summary @param {ShownFinding[]} findings @param {[string, Child][]} moreFacts */
export function leadCard(summary, findings, moreFacts) {
  const items = findings.map(findingItem);
  const rest = items.splice(MOST_FINDINGS);
  const element = el(
    "section",
    `card verdict ${summary.verdict}`,
    el("p", "kind", "Verdict", summary.simulated && el("mark", "plain", "simulated run")),
    el("h1", "", prose(`${capitalised(summary.headline)}.`)),
    ...summary.details.map((detail) => paragraph(detail)),
    items.length > 0 && el("ol", "findings", ...items),
    rest.length > 0 && el("details", "", el("summary", "", `${rest.length} more`), el("ol", "findings", ...rest)),
    ...doubts(summary.warnings),
    facts([...summary.facts.map(([term, text]) => /** @type {[string, Child]} */ ([term, prose(text)])), ...moreFacts]),
  );
  return Object.assign(element, { id: "findings", tabIndex: -1 });
}
