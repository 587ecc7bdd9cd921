// Uses the pages that tests/analyzer/html.rs wrote, as a reader would. Usage: page.test.js BROWSER FOLDER

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** @import { Page } from "playwright-core" */

const [executablePath, folder] = process.argv.slice(2);
const expected = JSON.parse(readFileSync(join(folder, "expected.json"), "utf8"));
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
after(() => browser.close());

const grouped = (/** @type {number | bigint} */ number) => number.toLocaleString("en-US");

/** Fails on anything in the console, any dialog and any request. @param {string} title @param {string} name @param {(page: Page) => Promise<void>} use */
function onPage(title, name, use) {
  test(title, async () => {
    const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
    const url = pathToFileURL(join(folder, name)).href;
    /** @type {string[]} */
    const faults = [];
    page.on("console", (message) => faults.push(`console: ${message.text()}`));
    page.on("pageerror", (error) => faults.push(`error: ${error.stack}`));
    page.on("dialog", (dialog) => dialog.dismiss().then(() => faults.push("a dialog opened")));
    page.on("request", (request) => request.url() !== url && faults.push(`request: ${request.url()}`));
    try {
      await page.goto(url);
      await page.waitForSelector("body.ready");
      await use(page);
      assert.doesNotMatch(await page.innerText("body"), /NaN|undefined|Infinity/);
    } finally {
      await page.close();
      assert.deepEqual(faults, []);
    }
  });
}

/** @param {Page} page */
function drawn(page) {
  return page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
}

/** The length of the view, in seconds. @param {Page} page */
async function inView(page) {
  await drawn(page);
  const [number, unit] = (await page.innerText("#timeline output")).split(" ");
  return Number(number) / 1000 ** ["s", "ms", "µs", "ns"].indexOf(unit);
}

/** Which of the theme's colours a point of a chart has. @param {Page} page @param {string} id @param {{x: number, y: number}} point */
async function colourAt(page, id, point) {
  await drawn(page);
  return page.locator(`#${id} .plot`).evaluate((/** @type {HTMLCanvasElement} */ canvas, { x, y }) => {
    // From a copy, since Chromium warns of repeated reads from a canvas that is made for drawing.
    const copy = new OffscreenCanvas(1, 1).getContext("2d");
    copy?.drawImage(canvas, -x, -y);
    const pixel = copy?.getImageData(0, 0, 1, 1).data ?? [];
    const hex = `#${[...pixel.slice(0, 3)].map((level) => level.toString(16).padStart(2, "0")).join("")}`;
    const names = ["compute", "wait", "transfer", ...[0, 1, 2, 3, 4, 5, 6].map((shade) => `heat${shade}`)];
    return names.find((name) => getComputedStyle(canvas).getPropertyValue(`--${name}`) === hex) ?? hex;
  }, point);
}

/** A point `share` of the way along a rank's row, `down` pixels into it. @param {Page} page @param {string} id @param {number} rank @param {number} share @param {number} down */
async function pointOn(page, id, rank, share, down) {
  await drawn(page);
  const plot = await page.locator(`#${id} .plot`).boundingBox();
  const row = await page.locator(`#${id} .labels > :has(b:text-is("Rank ${rank}"))`).boundingBox();
  assert(plot && row);
  return { x: Math.round(plot.width * share), y: Math.round(row.y - plot.y + down) };
}

onPage("the worst occurrence is found, drawn and exact", "hostile.html", async (page) => {
  assert.equal(await page.innerText("h1"), "Rank 2 is holding the job up.");
  assert.match(await page.innerText("#verdict"), /\(inferred\)/);
  const whole = await inView(page);
  await page.click("#worst tbody tr");
  assert((await inView(page)) < whole / 20);
  const panel = await page.innerText(".picked");
  const first = BigInt(expected.epoch) + BigInt(expected.first);
  for (const text of [`#${expected.index}`, `(${grouped(expected.skew)} ns)`, `${first} ns`, grouped(expected.last)]) {
    assert(panel.includes(text), `no ${text} in ${panel}`);
  }
  assert((await page.innerText("footer")).includes(`Time 0 is ${expected.epoch} ns`));
  assert.equal(await page.locator("#timeline .lit").count(), 4);

  const waiting = await pointOn(page, "timeline", 0, 0.5, 21);
  assert.equal(await colourAt(page, "timeline", waiting), "wait");
  assert.equal(await colourAt(page, "timeline", await pointOn(page, "timeline", 2, 0.68, 21)), "transfer");
  await page.locator("#timeline .plot").press("Escape");
  assert.equal(await page.locator(".picked, .lit").count(), 0);
  await page.click("#timeline .plot", { position: waiting });
  assert.equal(await page.innerText(".picked"), panel);
});

onPage("times that count from the epoch keep every digit", "csv.html", async (page) => {
  await page.click("#worst tbody tr");
  const last = `${grouped(BigInt(expected.epoch) + BigInt(expected.last))}`;
  assert((await page.innerText(".picked tbody tr")).includes(last));
  await page.hover("#timeline .plot", { position: await pointOn(page, "timeline", 2, 0.68, 21) });
  assert((await page.innerText(".tooltip")).includes(`${last} ns`));
  assert.match(await page.innerText("#timeline .corner"), /^1712345679?\d*\.\d+ s$/);
});

onPage("names stay text", "hostile.html", async (page) => {
  await page.click("#worst tbody tr");
  await page.hover("#timeline .plot", { position: await pointOn(page, "timeline", 2, 0.5, 7) });
  for (const place of [".tooltip strong", ".tooltip dd", "#verdict", ".labels", ".picked td:nth-child(2)", "#worst"]) {
    assert((await page.textContent(place))?.includes(expected.hostile), place);
  }
  assert.deepEqual([await page.locator("img").count(), await page.locator("script").count()], [0, 3]);
});

onPage("the timeline zooms and pans", "hostile.html", async (page) => {
  const whole = await inView(page);
  const isNear = async (/** @type {number} */ share) =>
    assert(Math.abs((await inView(page)) / whole / share - 1) < 0.01);
  await page.getByRole("button", { name: "Zoom in" }).click();
  await isNear(1 / 2);
  await page.hover("#timeline .plot");
  await page.keyboard.down("Control");
  await page.mouse.wheel(0, -100);
  await page.keyboard.up("Control");
  await isNear(1 / 4);

  const picture = () => page.locator("#timeline .plot").evaluate((/** @type {HTMLCanvasElement} */ c) => c.toDataURL());
  const before = await picture();
  await page.mouse.down();
  await page.hover("#timeline .plot", { position: { x: 100, y: 20 } });
  await page.mouse.up();
  await isNear(1 / 4);
  assert.notEqual(await picture(), before);
  assert.equal(await page.locator(".picked").count(), 0);

  await page.keyboard.type("+".repeat(30));
  assert.equal(await inView(page), 10e-9);
  await page.getByRole("button", { name: "Whole run" }).click();
  await isNear(1);
});

onPage("the heat map shows the late rank in both themes", "hostile.html", async (page) => {
  for (const colorScheme of /** @type {const} */ (["light", "dark"])) {
    await page.emulateMedia({ colorScheme });
    const shade = async (/** @type {number} */ rank) =>
      colourAt(page, "lateness", await pointOn(page, "lateness", rank, 0.51, 9));
    assert.equal(await shade(2), "heat4");
    assert.match(await shade(0), /^heat[0-3]$/);
  }
});

onPage("a large run is folded, and opens", "large.html", async (page) => {
  assert.match(await page.innerText("#verdict"), /simulated run/i);
  assert.match(await page.innerText("#timeline .labels > *"), /Rank 21\s+straggler/);
  assert.match(await page.innerText("#rails"), /Node windows[\s\S]*dp-pp[\s\S]*Rail-wide windows[\s\S]*dp-pp/i);
  const kept = Number(
    (await page.innerText("#timeline .note")).match(/([\d,]+) of [\d,]+ events/)?.[1].replace(",", ""),
  );
  assert(kept > 2500 && kept < 7500, `${kept} events were kept`);

  const [rows, fold] = [page.locator("#timeline .labels > *"), page.locator("#timeline .labels button").first()];
  const [closed, within] = [await rows.count(), Number.parseInt(await fold.innerText(), 10)];
  await fold.click();
  assert.equal(await rows.count(), closed + within);
  await fold.click();
  assert.equal(await rows.count(), closed);

  const whole = await inView(page);
  await page.click("#lateness .plot");
  assert((await inView(page)) < whole / 10);
  for (const row of [page.locator("#worst tbody tr").first(), page.locator("#worst tbody tr").last()]) {
    await row.click();
    const members = Number((await page.innerText(".picked")).match(/(\d+) members\n/)?.[1]);
    assert.equal(await page.locator(".picked tbody tr").count(), members);
    assert.equal(await page.locator("#timeline div.lit").count(), members);
  }
  await page.setViewportSize({ width: 390, height: 800 });
  await drawn(page);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
});

onPage("one rank of a job says what is missing", "alone.html", async (page) => {
  assert.match(await page.innerText("#verdict"), /Undecided[\s\S]*ranks 1-3/i);
  assert.match(await page.innerText("#time .legend"), /unmatched/);
  assert.equal(await page.locator("#lateness, #skew, #rails, #energy").count(), 0);
});

const energy = { measured_joules: 2000, kinds: [{ name: "compute", watts: 412.5, joules: 1500 }], warnings: [] };
const plain = readFileSync(join(folder, "csv.html"), "utf8");
writeFileSync(join(folder, "energy.html"), plain.replace('"energy":null', `"energy":${JSON.stringify(energy)}`));
onPage("energy is drawn where the data has it", "energy.html", async (page) => {
  assert.match(await page.innerText("#energy"), /2,000 J[\s\S]*compute\s+75\.0%\s+412\.5 W\s+1,500 J/);
});
