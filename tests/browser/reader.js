// Does in a browser what a reader does. Its arguments: chrome or firefox, that program, and the folder of pages.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

/** @import { KeyInput } from "puppeteer-core" */
/** @typedef {{x: number, y: number}} Point In the window. */

export const [kind, executablePath, folder] = process.argv.slice(2);
const browser = await puppeteer.launch(
  kind === "firefox"
    ? { browser: "firefox", executablePath, timeout: 120_000 }
    : { executablePath, timeout: 120_000, args: ["--no-sandbox", "--disable-gpu", "--disable-quic"] },
);
after(() => browser.close());

export const page = await browser.newPage();
/** @type {string[]} */
const faults = [];
page.on("console", (message) => faults.push(`console: ${message.text()}`));
page.on("pageerror", (error) => faults.push(`error: ${error}`));
page.on("dialog", (dialog) => dialog.dismiss().then(() => faults.push("a dialog opened")));
page.on("request", (request) => /^(file:.*\.html(#.*)?|data:,)$/.test(request.url()) || faults.push(request.url()));

/** Anew, whatever was open before. @param {string} name Without its ending. */
export async function open(name, hash = "") {
  await page.goto("about:blank");
  await page.goto(`${pathToFileURL(join(folder, `${name}.html`))}${hash}`);
  await page.waitForSelector("body.ready, body > .doubt");
  await drawn();
}

/** Fails on anything in the console, any dialog and any request. @param {string} title @param {string} name @param {() => Promise<void>} use */
export function onPage(title, name, use) {
  test(title, async () => {
    await page.setViewport({ width: 1280, height: 800 });
    await open(name);
    try {
      await use();
      assert.doesNotMatch(await text("body"), /NaN|undefined|Infinity|\bnull\b|`|\d (ns|us|µs|ms)\b/);
    } finally {
      assert.deepEqual(faults.splice(0), []);
    }
  });
}

/** Drawing may change a size, which is then drawn again. */
export function drawn() {
  return page.evaluate(async () => {
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
  });
}

/** Of all that match, with single spaces. @param {string} selector */
export async function texts(selector) {
  await drawn();
  return page.$$eval(selector, (all) =>
    // biome-ignore lint/performance/useDomNodeTextContent: what is rendered is what is tested
    all.map((one) => /** @type {HTMLElement} */ (one).innerText.replace(/\s+/g, " ")),
  );
}

/** @param {string} selector */
export async function text(selector) {
  const [first] = await texts(selector);
  assert(first !== undefined, `there is no ${selector}`);
  return first;
}

/** @param {KeyInput[]} keys */
export async function press(...keys) {
  for (const key of keys) {
    await page.keyboard.press(key);
    await drawn();
  }
}

/** @param {KeyInput} key @param {() => Promise<void>} act */
export async function holding(key, act) {
  await page.keyboard.down(key);
  await act();
  await page.keyboard.up(key);
}

/** @param {string} selector */
export async function boxOf(selector) {
  await drawn();
  return page.$eval(selector, (element) => element.getBoundingClientRect().toJSON());
}

/** Whether all of it is in the window, and nothing covers it. @param {string} selector */
export async function isInView(selector) {
  await drawn();
  return page.$eval(selector, (element) => {
    const { left, top, bottom } = element.getBoundingClientRect();
    return [top + 2, bottom - 2].every((y) => element.contains(document.elementFromPoint(left + 8, y)));
  });
}

/** The length of the timeline's view, in seconds. */
export async function inView() {
  const [, number, unit] = (await text("#timeline output")).match(/^([\d.]+)(\w+)/) ?? [];
  return Number(number) / 1000 ** ["s", "ms", "us", "ns"].indexOf(unit);
}

/** `share` of the way along a rank's row, `down` pixels into it. @param {string} id @param {number} rank @param {number} share @param {number} down */
export async function pointOn(id, rank, share, down) {
  const row = (await texts(`#${id} .labels b`)).indexOf(`Rank ${rank}`);
  assert(row >= 0, `rank ${rank} has no row`);
  const [plot, label] = [await boxOf(`#${id} .plot`), await boxOf(`#${id} .labels > :nth-child(${row + 1})`)];
  return { x: Math.round(plot.x + plot.width * share), y: Math.round(label.y + down) };
}

/** The tooltip there. @param {Point} point */
export async function tipAt({ x, y }) {
  await page.mouse.move(x, y);
  return text(".tooltip");
}

/** Which of the theme's colours a chart has there. @param {string} id @param {Point} point */
export async function colourAt(id, point) {
  await drawn();
  return page.$eval(
    `#${id} canvas.plot`,
    (canvas, { x, y }) => {
      // From a copy, since Chromium warns of repeated reads from a canvas that is made for drawing.
      const [copy, { left, top }] = [new OffscreenCanvas(1, 1).getContext("2d"), canvas.getBoundingClientRect()];
      copy?.drawImage(canvas, Math.round(left - x), Math.round(top - y));
      const pixel = copy?.getImageData(0, 0, 1, 1).data ?? [];
      const hex = `#${[...pixel.slice(0, 3)].map((level) => level.toString(16).padStart(2, "0")).join("")}`;
      const names = ["compute", "wait", "transfer", "stuck", ...[0, 1, 2, 3, 4, 5, 6].map((shade) => `heat${shade}`)];
      return names.find((name) => getComputedStyle(canvas).getPropertyValue(`--${name}`) === hex) ?? hex;
    },
    point,
  );
}

/** The colour under the keyboard's cursor. @param {string} id */
export async function colourAtCursor(id) {
  const { x, y, width, height } = await boxOf(".cursor");
  return colourAt(id, { x: x + width / 2, y: y + height / 2 });
}

/** Once the address has caught up with the view. */
export async function address() {
  // The page's own timers were set earlier, and are shorter.
  await page.evaluate(() => new Promise((done) => setTimeout(done, 400)));
  return page.evaluate(() => location.hash);
}

export async function back() {
  await page.evaluate(
    () =>
      new Promise((done) => {
        addEventListener("popstate", () => done(null));
        history.back();
      }),
  );
}
