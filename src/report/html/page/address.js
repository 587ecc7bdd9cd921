// What the reader looks at lives in the address, as #section&key=value. So it can be sent, and Back returns to it.

import { button, el } from "./dom.js";

/** @typedef {Record<string, string | null>} Changes Null takes a key out. */

/** Changes that follow each other within this many milliseconds are one step of the history. */
const BURST = 300;

let here = readAddress();
/** @type {(() => void)[]} */
const watchers = [];
/** @type {ReturnType<typeof setTimeout> | undefined} */
let unwritten;
let isGliding = false;

function readAddress() {
  const [section, ...rest] = location.hash.slice(1).split("&");
  return { section, values: new URLSearchParams(rest.join("&")) };
}

function hash() {
  const query = here.values.toString().replaceAll("%2C", ",");
  return `#${here.section}${query && "&"}${query}`;
}

function writeAddress() {
  clearTimeout(unwritten);
  [unwritten, isGliding] = [undefined, false];
  history.replaceState(null, "", hash());
}

/** @param {string} section @param {Changes} changes */
function applyChanges(section, changes) {
  here.section = section;
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) here.values.delete(key);
    else here.values.set(key, value);
  }
  for (const watcher of watchers) watcher();
}

function showSection() {
  const section = document.getElementById(here.section);
  if (!section) return scrollTo(0, 0);
  section.scrollIntoView({ block: "start" });
  const first = section.querySelector(".takes-focus");
  (first instanceof HTMLElement ? first : section).focus({ preventScroll: true });
}

/** @param {string} key */
export function asked(key) {
  return here.values.get(key);
}

/** Calls `react` now, and whenever one of the keys changes. @param {string[]} keys @param {() => void} react */
export function watch(keys, react) {
  let last = "";
  const watcher = () => {
    const now = JSON.stringify(keys.map(asked));
    if (now === last) return;
    last = now;
    react();
  };
  watchers.push(watcher);
  watcher();
}

/** One step of the history. @param {string} section @param {Changes} changes */
export function change(section, changes) {
  if (unwritten) writeAddress();
  const before = hash();
  history.replaceState({ scrolled: scrollY }, "");
  applyChanges(section, changes);
  if (hash() !== before) history.pushState(null, "", hash());
}

/** The same, and brings the section into view. @param {string} section @param {Changes} changes */
export function go(section, changes = {}) {
  change(section, changes);
  showSection();
}

/** No step of its own. It is written late, as browsers limit how often that may be done. @param {string} section @param {Changes} changes */
export function amend(section, changes) {
  applyChanges(section, changes);
  clearTimeout(unwritten);
  unwritten = setTimeout(writeAddress, BURST);
}

/** For a drag, a wheel or a key that is held down. @param {string} section @param {Changes} changes */
export function glide(section, changes) {
  if (!isGliding) change(section, changes);
  isGliding = true;
  amend(section, changes);
}

/** Once the page is whole. @param {string} first The section to open at, if the address names none. */
export function followAddress(first) {
  here.section ||= first;
  history.scrollRestoration = "manual";
  const restore = () => (history.state ? scrollTo(0, history.state.scrolled) : showSection());
  addEventListener("popstate", () => {
    clearTimeout(unwritten);
    [unwritten, isGliding, here] = [undefined, false, readAddress()];
    applyChanges(here.section, {});
    restore();
  });
  restore();
}

/**
 * Buttons of which one is pressed.
 * @param {string} section @param {string} key @param {string[]} options @param {(chosen: number) => void} react
 */
export function choice(section, key, options, react, usual = 0) {
  const buttons = options.map((option) => button(option, () => change(section, { [key]: option })));
  watch([key], () => {
    const named = options.indexOf(asked(key) ?? "");
    const chosen = named < 0 ? usual : named;
    for (const [at, one] of buttons.entries()) one.ariaPressed = String(at === chosen);
    react(chosen);
  });
  return options.length > 1 && el("div", "tools", ...buttons);
}
