// All ranks on one clock. It shows what the address selects, and its tools change the address.

import { amend, asked, change, glide, go, watch } from "./address.js";
import { AXIS_HEIGHT, drawTimeAxis } from "./canvas.js";
import { collectivePanel } from "./collective.js";
import { membersOf, nameOf, PARTS } from "./data.js";
import { button, el, fill, legend, section, swatch } from "./dom.js";
import { counted, duration, whole } from "./format.js";
import { Gestures } from "./gestures.js";
import { missingEvents, missingNotice } from "./missing.js";
import { RowChart } from "./rows.js";
import {
  askedStretch,
  collectiveKey,
  pickedCollective,
  SOUGHT_KEYS,
  shownFinding,
  soughtTracks,
  stretchChanges,
} from "./selection.js";
import { StuckLayer } from "./stuck.js";
import { meanShares, Scene, TRACK_HEIGHT } from "./tracks.js";

/** @import { Surface } from "./canvas.js" */
/** @import { Run } from "./data.js" */

const NARROWEST = 10;
/** A larger collective's other members stay in their folds. */
const MOST_LIFTED = 8;

export class Timeline {
  /** @param {Run} run */
  constructor(run) {
    this.run = run;
    this.stuck = run.hang && new StuckLayer(run, run.hang);
    this.end = this.stuck?.end ?? run.length;
    this.view = { from: 0, to: this.end };
    /** @type {number | null} */
    this.picked = null;
    this.sharesOf = meanShares(run);
    this.scene = new Scene(run, this.sharesOf, this.view, 1, null);
    this.status = el("output", "note");
    this.caption = el("p", "caption");
    this.notice = el("div");
    this.panel = el("div", "picked");

    const gestures = new Gestures();
    /** @type {RowChart} */
    this.chart = new RowChart(run, {
      section: "timeline",
      description: "Timeline of all ranks",
      rowHeight: TRACK_HEIGHT,
      axis: (surface) => this.begin(surface),
      row: (surface, tracks, top) => {
        this.scene.draw(surface, tracks, top);
        this.stuck?.draw(surface, this.scene, tracks, top);
      },
      overlay: (surface) => this.drawLastArrival(surface),
      spots: (tracks, top) => {
        const spots = this.scene.spots(tracks, top, (id) => go("timeline", this.picking(id)));
        return this.stuck?.among(this.scene, tracks, top, spots) ?? spots;
      },
      click: (event, act) => gestures.click(event, act),
    });
    const { canvas, pointer } = this.chart;
    canvas.classList.add("takes-focus");
    gestures.listen(canvas, {
      zoom: (factor, x) => this.zoom(factor, x),
      pan: (widths) => this.pan(widths),
      cursor: () => (pointer.column < 0 ? 0.5 : pointer.x / canvas.clientWidth),
      reset: () => this.reset(),
      letGo: () => this.letGo(),
    });
    this.element = this.build();
    watch(["from", "to"], () => this.followStretch());
    watch(["collective", "finding", ...SOUGHT_KEYS], () => this.followSelection());
    this.followScrolling();
  }

  build() {
    const { run } = this;
    const kept = ` ${whole(run.kept)} of ${counted(run.events, "event")} are kept, where the axis is underlined.`;
    const tools = el(
      "div",
      "tools",
      button("+", () => this.zoom(0.5, 0.5), "Zoom in"),
      button("−", () => this.zoom(2, 0.5), "Zoom out"),
      button("←", () => this.pan(-0.5), "Earlier"),
      button("→", () => this.pan(0.5), "Later"),
      button("Whole run", () => this.reset()),
      this.status,
    );
    const hasUnmatched = run.tracks.some(({ percents }) => percents.subarray(3 * run.bins.count).some(Boolean));
    const parts = [...PARTS.slice(run.records_compute ? 0 : 1, hasUnmatched ? 4 : 3), ...(run.hang ? ["stuck"] : [])];
    return section(
      "timeline",
      "Timeline",
      `Drag to pan. Double-click, or scroll with Ctrl, to zoom. Click a collective for its members.${run.isWhole ? "" : kept}`,
      tools,
      this.caption,
      this.chart.element,
      el(
        "div",
        "under",
        legend(parts.map((part) => [swatch(part), part])),
        el("span", "keys", "Arrows move, Enter picks, Esc lets go, + − 0 zoom, Shift+arrows pan, Space unfolds"),
      ),
      this.notice,
      this.panel,
    );
  }

  /** The nearest view that can be shown. @param {number} from @param {number} to */
  fitted(from, to) {
    const length = Math.min(this.end, Math.max(NARROWEST, to - from));
    const start = Math.max(0, Math.min(this.end - length, (from + to - length) / 2));
    return { from: start, to: start + length };
  }

  followStretch() {
    const { from, to } = askedStretch(this.run) ?? { from: 0, to: this.end };
    // The address has whole nanoseconds, and a slow drag moves by less.
    if (Math.abs(from - this.view.from) + Math.abs(to - this.view.to) > 1) this.view = this.fitted(from, to);
    this.chart.pointer.forget();
    this.chart.redraw();
  }

  followSelection() {
    const { run } = this;
    const [picked, view, sought] = [pickedCollective(run), shownFinding(run)?.view, soughtTracks(run)];
    this.picked = picked;
    const members = picked === null ? [] : membersOf(run, picked).map(({ track }) => track);
    const named = [...sought, ...(view?.tracks ?? [])];
    const lifted = [...named, ...members.slice(0, MOST_LIFTED - 1), ...members.slice(-1)];
    const lit = picked === null ? named : [...sought, ...run.groups[run.collectives.group[picked]].tracks];
    this.chart.lift(lifted.length > 0 ? lifted : (run.asked?.tracks ?? []), lit);

    const who = sought.length > 0 && `${asked("host") === null ? "" : `${asked("host")}: `}${nameOf(run, sought)}.`;
    const letGo = () => button("Let go", () => this.letGo());
    const words = [view?.caption, who].filter(Boolean).join(" ");
    fill(this.caption, [words, words !== "" && picked === null && letGo()]);
    fill(this.panel, picked === null ? [] : collectivePanel(run, picked, letGo()));
  }

  followScrolling() {
    const { scroller } = this.chart;
    const [shown, wanted] = [() => Math.round(scroller.scrollTop / TRACK_HEIGHT), () => Number(asked("row")) || 0];
    // It can scroll only once it is on the page.
    watch(["row"], () =>
      requestAnimationFrame(() => {
        if (shown() !== wanted()) scroller.scrollTop = wanted() * TRACK_HEIGHT;
      }),
    );
    scroller.addEventListener("scroll", () => {
      if (shown() !== wanted()) amend("timeline", { row: shown() > 0 ? `${shown()}` : null });
    });
  }

  /** @param {number} id */
  picking(id) {
    return { collective: collectiveKey(this.run, id), finding: null, row: null };
  }

  letGo() {
    change("timeline", { collective: null, finding: null, rank: null, host: null });
    this.chart.canvas.focus({ preventScroll: true });
  }

  /** @param {number} x A share of the width. */
  timeAt(x) {
    return this.view.from + x * (this.view.to - this.view.from);
  }

  /** @param {number} from @param {number} to */
  show(from, to) {
    this.view = this.fitted(from, to);
    glide("timeline", stretchChanges(this.run, this.view.from, this.view.to));
    this.chart.redraw();
  }

  /** @param {number} factor @param {number} x The share of the width that stays in place. */
  zoom(factor, x) {
    const length = Math.max(NARROWEST, (this.view.to - this.view.from) * factor);
    this.show(this.timeAt(x) - x * length, this.timeAt(x) + (1 - x) * length);
  }

  /** @param {number} widths */
  pan(widths) {
    this.show(this.timeAt(widths), this.timeAt(1 + widths));
  }

  reset() {
    change("timeline", stretchChanges(this.run, 0, this.end));
  }

  /** Sets the scene for a frame, and draws its axis. @param {Surface} surface */
  begin(surface) {
    const { run, view, chart } = this;
    const scene = new Scene(run, this.sharesOf, view, surface.width, this.picked);
    this.scene = scene;
    const mode = scene.showsEvents ? "events" : `shares of bins of ${duration(run.bins.step, 3)}`;
    this.status.textContent = `${duration(view.to - view.from)} in view, as ${mode}`;
    const [inView, all] = [chart.inView().rows, chart.rows].map((rows) => rows.map(({ tracks }) => tracks));
    const missing = missingEvents(scene, inView, all);
    // Made anew only when it changes, so that a selection in it lasts.
    if (this.notice.textContent !== (missing ? missing.words + missing.command : "")) {
      fill(this.notice, [missing && missingNotice(missing)]);
    }

    surface.pen.fillStyle = surface.colour("accent");
    for (const tracks of run.isWhole ? [] : inView) {
      const { covered } = run.tracks[scene.standIn(tracks)];
      for (let at = 0; at < covered.length; at += 2) {
        const left = scene.x(covered[at]);
        surface.pen.fillRect(left, AXIS_HEIGHT - 3, Math.max(2, scene.x(covered[at + 1]) - left), 3);
      }
    }
    return drawTimeAxis(surface, run, view);
  }

  /** @param {Surface} surface */
  drawLastArrival({ pen, colour }) {
    if (this.picked === null) return;
    const x = Math.round(this.scene.x(this.run.collectives.latest[this.picked]));
    pen.fillStyle = colour("text");
    for (let y = 0; y < pen.canvas.clientHeight; y += 7) pen.fillRect(x, y, 1, 4);
  }
}
