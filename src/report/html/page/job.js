// The page of a job.

import { bandwidthBySize } from "./bandwidth.js";
import { changesSince } from "./changes.js";
import { worstOccurrences } from "./collective.js";
import { energyByKind } from "./energy.js";
import { capitalised, duration, whole } from "./format.js";
import { skewByGroup } from "./groups.js";
import { waitTree } from "./hang.js";
import { heatMap } from "./heatmap.js";
import { leadCard } from "./lead.js";
import { stagesByReplicas } from "./replicas.js";
import { collectiveKey, visit } from "./selection.js";
import { timeByRank } from "./split.js";
import { railWindows, skewByCollective } from "./spreads.js";
import { stepTimes } from "./steps.js";
import { Timeline } from "./timeline.js";

/** @import { Run } from "./data.js" */
/** @import { ShownFinding } from "./lead.js" */
/** @import { Contents } from "./main.js" */
/** @import { Summary } from "./summary.js" */

const ROUNDED_TIMES = "the events lie over 104 days apart, so times in the charts and among the skews are rounded";

/** @param {Run} run @param {Timeline | null} timeline @returns {ShownFinding[]} */
function shownFindings(run, timeline) {
  return run.findings.map(({ cause, fault, share, evidence, advice, view }, at) => {
    const shown = { title: capitalised(fault), share, lines: [evidence, advice], evidence: null };
    if (!view || !timeline) return shown;
    const collective = view.collective === null ? null : collectiveKey(run, view.collective);
    const show = () =>
      visit(run, view.from, cause === "hang" ? timeline.end : view.to, { collective, finding: `${at + 1}` });
    return { ...shown, evidence: ["Show on the timeline", show] };
  });
}

/** @param {Run} run */
function jobBandwidth(run) {
  return bandwidthBySize(
    run.bandwidth.map((row) => ({
      ...row,
      series: `${row.op} in ${row.group} (${whole(row.group_size)} ranks)`,
      facts: [["Count", whole(row.count)]],
    })),
    "busbw as nccl-tests counts it, from the time after the last member came. Those that took most time are named.",
  );
}

/** @param {Summary} summary @param {Run} run @returns {Contents} */
export function jobContents(summary, run) {
  const timeline = run.events > 0 ? new Timeline(run) : null;
  const isMatched = timeline !== null && run.kinds.length > 0;
  const shown = `${duration(run.length)}${run.period ? `, only ${run.period}` : ", the whole record"}`;
  if (run.length > Number.MAX_SAFE_INTEGER) summary.warnings.push({ kind: "", message: ROUNDED_TIMES });
  return {
    sections: [
      leadCard(summary, shownFindings(run, timeline), [
        ["Shown", timeline ? shown : "no chart, since no event has a time"],
      ]),
      run.hang && waitTree(run, run.hang),
      changesSince(summary),
      timeline && stepTimes(run),
      timeline && stagesByReplicas(run),
      timeline?.element ?? null,
      isMatched && heatMap(run),
      timeline && timeByRank(run),
      isMatched && worstOccurrences(run),
      isMatched && skewByCollective(run),
      jobBandwidth(run),
      skewByGroup(run),
      run.rails && railWindows(run.rails),
      run.energy && energyByKind(run.energy),
    ],
    places: run.ranks,
    searched: timeline ? "timeline" : "hang",
    footer: timeline ? ` Time 0 is ${run.origin}ns on the clock of rank ${run.ranks[0].rank}.` : "",
  };
}
