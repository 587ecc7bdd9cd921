// The page of a netcheck run: its faults, the speed from each host to each other, and its sweep.

import { asked, choice, go, watch } from "./address.js";
import { bandwidthBySize } from "./bandwidth.js";
import { cellChart, shadeLegend, shadeOf } from "./cells.js";
import { changesSince } from "./changes.js";
import { el, section } from "./dom.js";
import { counted, duration, figure, size } from "./format.js";
import { leadCard } from "./lead.js";
import { doubts, prose } from "./prose.js";

/** @import { Cell } from "./cells.js" */
/** @import { Contents } from "./main.js" */
/** @import { Network, Pair, Summary } from "./summary.js" */

/** Shares of the usual speed that a pair falls short by. */
const SHORTFALL_BOUNDS = [0.05, 0.1, 0.2, 0.4, 0.6, 0.8];

/** Whether a fault lies on the way from one host to another. @param {Network["faults"][0]} fault @param {number} from @param {number} to */
function liesOn({ kind, hosts }, from, to) {
  const [sends, receives] = [hosts.includes(from), hosts.includes(to)];
  const ways = { host_send: sends, host_receive: receives, uplink: sends !== receives, pair: sends && receives };
  return { ...ways, below_expected: sends && receives }[kind] ?? (sends || receives);
}

/** @param {Network} network */
function hostMatrix({ hosts, pairs, faults, usual_gb_s }) {
  if (hosts.length < 2) return null;
  const rails = [...new Set(pairs.map(({ rail }) => rail))].sort((a, b) => a - b);
  const usual = usual_gb_s ?? pairs.reduce((best, { gb_s }) => Math.max(best, gb_s), 0);
  /** For each sender, by receiver. @type {Map<number, Pair>[]} */
  let slowest = [];
  /** @type {number | undefined} */
  let chosenRail;

  /** @param {number} from @param {number} to @returns {Cell[]} */
  const cellAt = (from, to) => {
    const pair = slowest[from].get(to);
    const rail = pair?.rail ?? chosenRail;
    // Where nothing was measured, only a fault that kept it from being measured is marked.
    const found = faults.filter(
      (fault) =>
        (pair || ["unreachable", "pair"].includes(fault.kind)) &&
        (rail === undefined || fault.rails.length === 0 || fault.rails.includes(rail)) &&
        liesOn(fault, from, to),
    );
    if (from === to || (!pair && found.length === 0)) return [];
    /** @type {Cell["tip"]} */
    const tip = () => ({
      title: `${hosts[from]} to ${hosts[to]}`,
      facts: [
        ["Speed", pair ? `${figure(pair.gb_s, "GB/s")}${pair.alone ? ", measured again alone" : ""}` : "not measured"],
        ["Usual", usual_gb_s !== null && figure(usual_gb_s, "GB/s")],
        ["Latency", pair ? duration(pair.latency) : null],
        ["Rail", rails.length > 1 && rail !== undefined && `${rail}`],
        ["Fault", found.length > 0 && prose(found.map(({ words }) => words).join(" "))],
      ],
    });
    const [host, fault] = [asked("host"), faults[Number(asked("fault")) - 1]];
    const isSought = hosts[from] === host || hosts[to] === host || found.includes(fault);
    const shade = pair ? shadeOf(SHORTFALL_BOUNDS, 1 - pair.gb_s / usual) : null;
    return [{ column: to, shade, isFaulty: found.length > 0, isSought, tip }];
  };
  const chart = cellChart("Speed from each host to each other", hosts, hosts, (from) =>
    hosts.flatMap((_, to) => cellAt(from, to)),
  );
  watch(["host", "fault"], chart.redraw);
  const options = ["slowest rail", ...(rails.length > 1 ? rails.map((rail) => `rail ${rail}`) : [])];
  const tools = choice("hosts", "rail", options, (chosen) => {
    [chosenRail, slowest] = [rails[chosen - 1], hosts.map(() => new Map())];
    for (const pair of pairs.filter(({ rail }) => rail === (chosenRail ?? rail))) {
      if (pair.gb_s < (slowest[pair.from].get(pair.to)?.gb_s ?? Infinity)) slowest[pair.from].set(pair.to, pair);
    }
    chart.redraw();
  });
  const against = `${usual_gb_s === null ? "fastest" : "usual"} ${figure(usual, "GB/s")}`;
  return section(
    "hosts",
    "Hosts",
    `A row sends to a column. ${pairs.length > 0 ? `The shade is how far a pair falls short of the ${against}.` : ""}`,
    tools,
    chart.element,
    shadeLegend(SHORTFALL_BOUNDS, (bound) => `${Math.round(100 * bound)}%`, [
      [el("i", "swatch outlined"), "a fault lies on its way"],
      [el("i", "swatch empty"), "not measured"],
    ]),
  );
}

/** @param {Network["sweep"]} sweep */
function sweepChart(sweep) {
  const wrong = sweep.filter((row) => row.wrong > 0);
  const message = wrong.map((row) => `${row.op} of ${size(row.bytes)} on ${counted(row.wrong, "rank")}`).join(", ");
  return bandwidthBySize(
    sweep.map((row) => ({ ...row, series: row.op, facts: [["Time", duration(row.ns)]] })),
    "busbw of each collective over all ranks, as nccl-tests counts it.",
    ...doubts(wrong.length > 0 ? [{ message: `values came out wrong in ${message}` }] : []),
  );
}

/** @param {Summary} summary @param {Network} network @returns {Contents} */
export function networkContents(summary, network) {
  const matrix = hostMatrix(network);
  const findings = network.faults.map(({ words }, at) => {
    const show = () => go("hosts", { fault: `${at + 1}`, host: null, rail: null });
    return { title: words, evidence: matrix && /** @type {[string, () => void]} */ (["Show in the matrix", show]) };
  });
  return {
    sections: [leadCard(summary, findings, []), changesSince(summary), matrix, sweepChart(network.sweep)],
    places: network.hosts.map((host) => ({ host, rank: null })),
    searched: "hosts",
    footer: "",
  };
}
