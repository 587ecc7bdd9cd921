// Uses the pages that tests/analyzer/browser.rs wrote, as a reader would.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import {
  address,
  back,
  boxOf,
  colourAt,
  colourAtCursor,
  folder,
  holding,
  inView,
  isInView,
  kind,
  onPage,
  open,
  page,
  pointOn,
  press,
  text,
  texts,
  tipAt,
} from "./reader.js";

const expected = JSON.parse(readFileSync(join(folder, "expected.json"), "utf8"));
const { worst } = expected;

/** @param {string} whole @param {string[]} parts */
function assertHas(whole, ...parts) {
  for (const part of parts) assert(whole.includes(part), `no ${part} in ${whole}`);
}

/** With all nine decimals. @param {bigint} nanos */
function seconds(nanos) {
  return `${nanos / 1_000_000_000n}.${`${nanos % 1_000_000_000n}`.padStart(9, "0")}s`;
}

/** What a reader sees of the timeline. */
async function timeline() {
  const words = await texts("#timeline > :not(.under)");
  return { words, picture: await page.$eval("#timeline canvas.plot", (canvas) => canvas.toDataURL()) };
}

onPage("a finding leads, and one click shows its evidence", "large", async () => {
  assert.match(await text(".findings li:last-child"), /^[\d.]+% less time without it Slow compute on rank 21.* Next: /);
  assert(await isInView(".findings li:last-child"));
  const whole = await inView();
  await page.click(".findings li:last-child button");
  assert((await inView()) < whole / 10);
  assert.match(await text("#timeline .caption"), /^Rank 21 comes \S+ late to .+ #\d+\./);
  assert.match(await text("#timeline .labels > *"), /^Rank 21 straggler/);
  assert.match(await text(".picked tbody tr"), /^Rank 21 /);
  assert((await isInView("#timeline .labels > *")) && (await isInView(".picked tbody tr")));
  assert.deepEqual(await texts(".missing"), []);
});

onPage("the worst occurrence is found, drawn and exact", "hostile", async () => {
  assert.equal(await text("h1"), "Rank 2 is holding the job up.");
  await page.click("#worst tbody tr");
  const [panel, first] = [await text(".picked"), BigInt(expected.epoch) + BigInt(worst.first)];
  assertHas(
    panel,
    `#${worst.index} `,
    `Skew ${worst.skew / 1e6}ms`,
    `${first}ns`,
    `${(worst.last / 1e6).toFixed(6)}ms`,
  );
  assertHas(await text("footer"), `Time 0 is ${expected.epoch}ns`);
  assert.equal((await texts("#timeline .lit")).length, 4);

  const waiting = await pointOn("timeline", 0, 0.5, 21);
  assert.equal(await colourAt("timeline", waiting), "wait");
  assert.equal(await colourAt("timeline", await pointOn("timeline", 2, 0.68, 21)), "transfer");
  await press("Escape");
  assert.deepEqual(await texts(".picked h3, .lit"), []);
  await page.mouse.click(waiting.x, waiting.y);
  await page.waitForSelector(".picked h3");
  assert.equal(await text(".picked"), panel);
});

onPage("times that count from the epoch keep every digit", "csv", async () => {
  await page.click("#worst tbody tr");
  const last = seconds(BigInt(expected.epoch) + BigInt(worst.last));
  assertHas(await text(".picked tbody tr"), last);
  assertHas(await tipAt(await pointOn("timeline", 2, 0.68, 21)), last.replace(/0*s$/, "s"));
  assert.match(await text("#timeline .corner"), /^171234567\d\.\d+s$/);
});

onPage("names of hosts, kernels, processes and files stay text", "hostile", async () => {
  await page.click("#worst tbody tr");
  await tipAt(await pointOn("timeline", 2, 0.5, 7));
  for (const place of [".tooltip strong", ".tooltip dd", ".findings", ".labels", ".picked td:nth-child(2)", "#worst"]) {
    assertHas(await text(place), expected.hostile);
  }
  await page.type(".search input", "<img");
  assert.equal(await text(".matches button"), expected.hostile);
  for (const place of [await page.title(), await text("header"), await text("#changes")])
    assertHas(place, expected.file);
  assert.deepEqual([(await texts("img")).length, (await texts("script")).length], [0, 3]);
});

onPage("kernels in a namespace without a name are told apart", "namespaces", async () => {
  assert.match(await text(".findings"), /at::kernel[01] \(/);
  await page.focus("#timeline .plot");
  await press("Home");
  const first = await text(".tooltip strong");
  await press("ArrowRight", "ArrowRight");
  const names = [0, 1].map((number) => `at::(anonymous namespace)::kernel${number}`);
  assert.deepEqual([first, await text(".tooltip strong")], names);
});

onPage("the timeline zooms and pans, and keeps its pick", "hostile", async () => {
  await page.click("#worst tbody tr");
  const [before, panel] = [await inView(), await text(".picked")];
  const isNear = async (/** @type {number} */ share) => assert(Math.abs((await inView()) / before / share - 1) < 0.01);
  await page.click('[aria-label="Zoom out"]');
  await page.click('[aria-label="Zoom out"]');
  await page.click('[aria-label="Zoom out"]');
  await isNear(8);
  await page.focus("#timeline .plot");
  // On another collective, which a single click would pick.
  for (await press("Home"); !(await text(".tooltip strong")).includes("#"); ) await press("ArrowRight");
  const { x, y, width } = await boxOf(".cursor");
  await page.mouse.click(x + width / 2, y + 4, { count: 2 });
  await address();
  await isNear(2);
  await holding("Control", () => page.mouse.wheel({ deltaY: -100 }));
  await isNear(1);

  const { picture } = await timeline();
  await page.mouse.down();
  await page.mouse.move(x + width / 2 + 90, y + 4);
  await page.mouse.up();
  await address();
  await isNear(1);
  assert.notEqual((await timeline()).picture, picture);
  assert.equal(await text(".picked"), panel);
  await page.keyboard.type("+".repeat(30));
  assert.equal(await inView(), 10e-9);
});

onPage("an address opens the same view, and Back the one before", "large", async () => {
  await page.click("#worst tbody tr");
  const picked = await timeline();
  await press("+");
  await address();
  await page.click("#timeline .labels [role=button]");
  await page.$eval("#timeline .scroller", (scroller) => scroller.scrollBy(0, 3 * 33));
  const [zoomed, link] = [await timeline(), await address()];
  assert.notEqual(zoomed.picture, picked.picture);

  await back();
  await back();
  assert.equal((await timeline()).picture, picked.picture);
  await back();
  assert((await isInView("#worst tbody tr")) && (await texts(".picked h3")).length === 0);

  await open("large", link);
  assert.deepEqual(await timeline(), zoomed);
  assert(await isInView(".picked tbody tr"));
  await open("large", "#groups");
  assert(await isInView("#groups h2"));
  await open(
    "large",
    "#nowhere&from=x&to=1e9&collective=9.9&finding=-7&rank=__proto__&open-timeline=99,a&row=z&measure=",
  );
  assert(await isInView("h1"));
});

onPage("every part is reachable in a narrow window", "large", async () => {
  await page.setViewport({ width: 900, height: 700 });
  for (const name of ["large", "hostile", "energy", "hung", "network"]) {
    await open(name);
    if (name === "hostile") await page.click("#worst tbody tr");
    const cut = await page.$$eval("html, .table, .card", (all) =>
      all.filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.closest("section")?.id),
    );
    assert.deepEqual(cut, [], name);
    const ids = await page.$$eval("section", (all) => all.map(({ id }) => id));
    for (const id of ids) assert(await isInView(`nav [href="#${id}"]`), id);
  }
  await page.setViewport({ width: 390, height: 800 });
  await open("large");
  assert(await page.$eval("html", (all) => all.scrollWidth <= all.clientWidth));
});

onPage("the keyboard reaches every action, and its focus shows", "large", async () => {
  const reached = new Set();
  for (let stop = ""; stop !== "rails table"; ) {
    await page.keyboard.press("Tab");
    const [name, outline] = await page.$eval(":focus", (element) => [
      `${element.closest("section")?.id ?? "header"} ${element.classList[0] ?? element.localName}`,
      getComputedStyle(element).outlineStyle,
    ]);
    assert.equal(outline, "solid", name);
    stop = name;
    reached.add(name);
  }
  const plots = ["steps", "replicas", "timeline", "lateness", "time", "bandwidth"].map((id) => `${id} plot`);
  const others = ["header a", "header input", "findings button", "replicas button", "worst tr", "skew histogram"];
  assertHas([...reached].join(), ...plots, ...others);
  for (const chart of await page.$$("[role=application]")) {
    await chart.focus();
    await press("ArrowRight");
    assert((await text(".tooltip strong")) !== "");
  }

  const whole = await inView();
  await page.focus("#worst tbody tr");
  await press("ArrowDown", "Enter");
  assertHas(await text("#worst tbody tr:nth-child(2)"), await text(".picked h3 span"));
  await press("Escape", "0");
  assert.equal(await inView(), whole);
  await page.focus("#lateness .plot");
  await press("End", "Enter");
  assert((await inView()) < whole / 10);
  const [{ picture }, rows] = [await timeline(), (await boxOf("#timeline .labels")).height];
  await holding("Shift", () => press("ArrowLeft"));
  assert.notEqual((await timeline()).picture, picture);
  await press("Home", "PageDown", " ");
  assert((await boxOf("#timeline .labels")).height > rows);

  await page.click(".findings li:last-child button");
  await press("Escape");
  for (await press("Home"); !(await text(".tooltip strong")).includes("#"); ) await press("ArrowRight");
  const name = await text(".tooltip strong");
  await press("Enter");
  assert.equal(await text(".picked h3 span"), name);
});

onPage("a stretch without its events gives the command that includes them", "sparse", async () => {
  assert.deepEqual(await texts(".missing"), []);
  await page.focus("#timeline .plot");
  await page.keyboard.type("+".repeat(7));
  assert.match(await text(".missing"), /^This page does not hold the events of this stretch/);
  const [command, length] = [await text(".missing code"), await inView()];
  const env = { PATH: `${dirname(expected.binary)}:${process.env.PATH}` };
  execSync(command, { cwd: folder, env, stdio: "pipe" });
  assert(!existsSync(join(folder, "ran")));
  await open("part");
  assert(Math.abs((await inView()) / length - 1) < 0.1 && (await isInView("#timeline .plot")));
  assert.deepEqual(await texts(".missing"), []);
  await press("Home");
  assertHas(await text(".tooltip"), "Duration");
});

onPage("a rank or a host is found, and a straggler's groups come first", "large", async () => {
  const groups = await texts("#groups tbody tr");
  const count = groups.filter((group) => group.includes("has straggler 21")).length;
  assert(count >= 3 && groups.slice(0, count).every((group) => group.includes("has straggler 21")));
  await press("/");
  await page.keyboard.type("rank 47");
  await press("Enter");
  for (const id of ["timeline", "lateness", "time"]) assert.match(await text(`#${id} .labels .lit`), /^Rank 47 /);
  assert(await isInView("#timeline .lit"));
  assertHas(await text("#groups tbody tr"), "has rank 47");

  const host = await text("#timeline .lit small");
  await press("/");
  await page.keyboard.type(host.toUpperCase());
  await press("ArrowDown", "Enter");
  const ranks = Array.from({ length: 8 }, (_, at) => `Rank ${40 + at}`);
  assert.deepEqual((await texts("#timeline .labels b")).slice(0, 8), ranks);
  await press("/");
  await page.keyboard.type("731");
  assert.equal(await text(".matches"), "This run has no such rank or host.");
});

onPage("the heat maps show the late rank in both themes", "hostile", async () => {
  const shade = async (/** @type {number} */ rank) => colourAt("lateness", await pointOn("lateness", rank, 0.51, 9));
  // Firefox's driver cannot change the theme.
  for (const value of kind === "chrome" ? ["dark", "light"] : [""]) {
    if (value) await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value }]);
    assert.equal(await shade(2), "heat4");
    assert.match(await shade(0), /^heat[0-3]$/);
  }
  await page.focus("#replicas .plot");
  await press("Home");
  assert.equal(await colourAtCursor("replicas"), "heat0");
  await press("ArrowRight", "ArrowRight");
  assert.equal(await colourAtCursor("replicas"), "heat5");
  assert.match(await text(".tooltip"), /^Stage 0, replica 2 .* Excess 2\d\.\d% .*straggler/);
});

onPage("a slow step is marked, and a click goes there", "stall", async () => {
  await page.focus("#steps .plot");
  for (await press("Home"); !(await text(".tooltip")).includes("(slow)"); ) await press("ArrowRight");
  const [, step, length] = (await text(".tooltip")).match(/^Step (\d+) .* Duration ([\d.]+)ms, 2\.\d\d times/) ?? [];
  assertHas(await text("#findings"), `slow: ${step}`);
  await press("Enter");
  assert(Math.abs((await inView()) / (Number(length) * 1.1e-3) - 1) < 0.05);
});

onPage("a large run is folded, and opens", "large", async () => {
  assert.match(await text("#findings"), /simulated run/i);
  assert.match(await text("#rails"), /Node windows.*dp-pp.*Rail-wide windows.*dp-pp/i);
  assert.match(await text("#bandwidth .legend"), /all_reduce in tp \(4 ranks\)/);
  const kept = Number((await text("#timeline .note")).match(/([\d,]+) of [\d,]+ events/)?.[1].replace(",", ""));
  assert(kept > 2500 && kept < 7500, `${kept} events were kept`);

  const [fold, rows] = ["#timeline .labels [role=button]", async () => (await boxOf("#timeline .labels")).height / 33];
  const [closed, within] = [await rows(), Number.parseInt(await text(fold), 10)];
  for (const count of [closed + within, closed]) {
    await page.$eval(fold, (label) => /** @type {HTMLElement} */ (label).click());
    assert.equal(await rows(), count);
  }
  for (const row of ["first", "last"]) {
    await page.click(`#worst tbody tr:${row}-child`);
    const members = Number((await text(".picked")).match(/(\d+) members /)?.[1]);
    assert.equal((await texts(".picked tbody tr")).length, members);
    assert.equal((await texts("#timeline .lit:not([role])")).length, members);
  }
});

for (const name of ["hung", "hung-proxy"]) {
  onPage(`the stuck operation is drawn, numbered as in the text (${name})`, name, async () => {
    const waits = expected.hangs[name].match(/Ranks? [-\d, ]+ waits? in .*/g);
    assert.deepEqual((await texts("#hang .node:not(.culprit)")).sort(), waits.toSorted());
    assertHas(await text("#hang li:has(> .culprit) li"), waits[0]);
    await page.click(".findings button");
    const [, rank, operation] = waits[0].match(/(\d+).* in (\w+ #\d+)/);
    const point = await pointOn("timeline", Number(rank), 0.97, 15);
    assert.equal(await colourAt("timeline", point), "stuck");
    assertHas(await tipAt(point), `Stuck in ${operation} `);
  });
}

onPage("netcheck's fault is marked on its host's row of its rail", "network", async () => {
  assertHas(await text(".findings"), `${expected.hostile} sends at 3.000 GB/s on rail 1`);
  await page.click(".findings button");
  await page.focus("#hosts .plot");
  await press("Home");
  assert.equal(await text(".tooltip"), `node0 to ${expected.hostile} Speed 12 GB/s Usual 12 GB/s Latency 2.5us Rail 0`);
  await press("ArrowDown", "Home");
  assert.match(await text(".tooltip"), / to node0 Speed 3 GB\/s .* Rail 1 Fault /);
  assert.equal(await colourAtCursor("hosts"), "heat5");
  await page.click("#hosts button:nth-child(2)");
  await page.focus("#hosts .plot");
  await press("Home");
  assert.match(await text(".tooltip"), / to node0 Speed 12 GB\/s .* Rail 0$/);
  await page.focus("#bandwidth .plot");
  await press("End");
  assertHas(await text(".tooltip"), "all_reduce Size 1.0 MiB busbw 9 GB/s algbw 6 GB/s");
  assert.deepEqual(await texts("img"), []);
});

onPage("two runs show what changed", "hostile", async () => {
  assert.match(await text("#changes .outcome"), /^B is 3\d\.\d% slower than A\.$/);
  assert.match(await text("#changes tbody tr"), /^iteration time 5\.\d+ms 7\.\d+ms \+3\d\.\d% ±\S+ worse$/);
});

onPage("one rank of a job says what is missing, with code set as code", "alone", async () => {
  assert.match(await text("#findings"), /Undecided.*ranks 1-3/i);
  assert.match(await text("#timeline .legend"), /unmatched/);
  assert.deepEqual(await texts("#lateness, #skew, #rails, #energy"), []);
  await open("csv");
  assertHas((await texts("#findings code")).join(), "nsys profile --trace=");
});

onPage("energy has its intervals, and what the meter covers", "energy", async () => {
  const { kinds, meters } = JSON.parse(expected.energy);
  const [low, high] = kinds[0].watts_interval.map((/** @type {number} */ watts) => Number(watts.toPrecision(4)));
  assertHas(await text("#energy tbody tr"), kinds[0].name, `${low} to ${high} W`);
  assertHas(await text("#energy"), `${meters[0].part} of every rank`, `${meters[0].name} ${meters[0].host} the `);
});
