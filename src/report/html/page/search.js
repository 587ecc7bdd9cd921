// Finds a rank by its number, or a host by part of its name.

import { go } from "./address.js";
import { button, el, fill } from "./dom.js";
import { rankOnHost, whole } from "./format.js";

/** @typedef {{rank: number | null, host: string | null}} Place */

const MOST_MATCHES = 8;

/** A rank first, then a host of that very name. @param {Place[]} places @param {string} query */
function matchesOf(places, query) {
  const [text, number] = [query.toLowerCase(), Number(query.match(/^(?:rank\s*)?(\d+)$/i)?.[1])];
  const ranks = places.filter(({ rank }) => rank === number);
  const hosts = [...new Set(places.flatMap(({ host }) => (host?.toLowerCase().includes(text) ? [host] : [])))];
  return [
    ...ranks.map((place) => ({ words: rankOnHost(place), rank: `${place.rank}`, host: null })),
    ...hosts.sort((a, b) => a.length - b.length).map((host) => ({ words: host, rank: null, host })),
  ];
}

/** @param {Place[]} places @param {string} section Where a match is shown. */
export function searchBox(places, section) {
  const what = places[0]?.rank === null ? "host" : "rank or host";
  const input = Object.assign(el("input"), {
    type: "search",
    placeholder: `Find a ${what} ( / )`,
    ariaLabel: `Find a ${what}`,
  });
  const list = el("div", "matches");
  const element = Object.assign(el("div", "search", input, list), { role: "search" });

  input.oninput = input.onfocus = () => {
    const query = input.value.trim();
    const matches = query === "" ? [] : matchesOf(places, query);
    const more = matches.splice(MOST_MATCHES).length;
    fill(list, [
      ...matches.map(({ words, rank, host }) =>
        button(words, () => go(section, { rank, host, collective: null, finding: null, fault: null, row: null })),
      ),
      more > 0 && el("p", "note", `and ${whole(more)} more`),
      query !== "" && matches.length === 0 && el("p", "note", `This run has no such ${what}.`),
    ]);
  };
  // Safari gives a clicked button no focus, and the list would close before the click.
  list.onmousedown = (event) => event.preventDefault();
  element.onkeydown = (event) => {
    const stops = [input, ...list.querySelectorAll("button")];
    const at = stops.findIndex((stop) => stop.matches(":focus"));
    if (event.key === "Enter" && at === 0) stops[1]?.click();
    else if (event.key === "ArrowDown") stops[at + 1]?.focus();
    else if (event.key === "ArrowUp") stops[at - 1]?.focus();
    else return;
    event.preventDefault();
  };
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === input || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    input.focus();
    input.select();
  });
  return element;
}
