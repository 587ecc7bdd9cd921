// Puts the page together.

import { followAddress, go } from "./address.js";
import { embedded, unpack } from "./data.js";
import { el } from "./dom.js";
import { jobContents } from "./job.js";
import { networkContents } from "./network.js";
import { searchBox } from "./search.js";

/** @import { Place } from "./search.js" */
/** @import { Job, Summary } from "./summary.js" */
/**
 * @typedef {object} Contents
 * @property {(HTMLElement | false | null)[]} sections
 * @property {Place[]} places What can be looked for.
 * @property {string} searched The section that shows it.
 * @property {string} footer
 */

/** @param {HTMLElement} section */
function linkTo({ id, firstElementChild: heading }) {
  const link = Object.assign(el("a", "", heading?.matches("h2") ? heading.textContent : "Findings"), {
    href: `#${id}`,
  });
  // The timeline stays as it is.
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(id);
  };
  return link;
}

/** @param {Summary} summary @param {Contents} contents */
function build({ title, version, job }, { sections, places, searched, footer }) {
  const header = el(
    "header",
    "",
    el("p", "", el("strong", "", "skewbench "), title),
    el("nav", "", ...sections.map((one) => one && linkTo(one))),
    sections.some((one) => one && one.id === searched) && searchBox(places, searched),
  );
  document.title = `${title} – skewbench report`;
  document.body.append(header, el("main", "", ...sections), el("footer", "note", `skewbench ${version}.${footer}`));
  const measure = () => document.documentElement.style.setProperty("--header", `${header.offsetHeight}px`);
  new ResizeObserver(() => requestAnimationFrame(measure)).observe(header);
  measure();
  followAddress(job?.asked ? "timeline" : "");
}

try {
  /** @type {Summary} */
  const summary = await embedded("summary").json();
  const { network, job } = summary;
  build(
    summary,
    network ? networkContents(summary, network) : jobContents(summary, await unpack(/** @type {Job} */ (job))),
  );
  requestAnimationFrame(() => requestAnimationFrame(() => document.body.classList.add("ready")));
} catch (error) {
  const advice = "The file may be damaged, or the browser older than 2024.";
  document.body.append(el("p", "doubt", `This report cannot be shown (${error}). ${advice}`));
  throw error;
}
