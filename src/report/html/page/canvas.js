// What all charts share: the theme's colours, sharp pixels, and axes.

import { el } from "./dom.js";
import { exactly, unitOf } from "./format.js";

/** @import { Run } from "./data.js" */
/** @typedef {{from: number, to: number}} View */
/** @typedef {{pen: CanvasRenderingContext2D, width: number, colour: (name: string) => string}} Surface */

export const AXIS_HEIGHT = 24;

/** Clears a canvas, to be drawn on in CSS pixels. @param {HTMLCanvasElement} canvas @param {number} width @param {number} height @returns {Surface} */
export function surfaceOf(canvas, width, height) {
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const style = getComputedStyle(canvas);
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${style.fontFamily}`;
  pen.textBaseline = "middle";
  /** @type {Record<string, string>} */
  const colours = {};
  return { pen, width, colour: (name) => (colours[name] ??= style.getPropertyValue(`--${name}`)) };
}

/** Calls `draw` when an element's size or the theme changes. @param {Element} element @param {() => void} draw */
export function redrawing(element, draw) {
  let isDue = false;
  const redraw = () => {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      if (element.clientWidth > 0) draw();
    });
  };
  new ResizeObserver(redraw).observe(element);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  return redraw;
}

/** A canvas as wide as its card. Its height is fixed, so that nothing moves once it is drawn. @param {number} height @param {(surface: Surface) => void} draw */
export function plainChart(height, draw) {
  const canvas = el("canvas", "plot");
  const element = el("div", "picture", canvas);
  element.style.height = `${height}px`;
  return { canvas, element, redraw: redrawing(element, () => draw(surfaceOf(canvas, element.clientWidth, height))) };
}

/** 1, 2 or 5 times a power of ten. @param {number} least */
export function roundStep(least) {
  const decade = 10 ** Math.floor(Math.log10(least));
  return decade * ([1, 2, 5].find((times) => times * decade >= least) ?? 10);
}

/** The room of a scale's labels, left of its plot. */
export const SCALE_WIDTH = 72;

/**
 * Draws a scale from 0 at `floor` to `most` or a little more at the top.
 * @param {Surface} surface @param {number} floor @param {number} most @param {(value: number) => string} label
 * @returns {(value: number) => number} The y of a value.
 */
export function drawScale({ pen, width, colour }, floor, most, label) {
  const step = roundStep((most || 1) / 5);
  const lines = Math.ceil((most || 1) / step);
  const y = (/** @type {number} */ value) => floor - (value / (lines * step)) * (floor - 14);
  for (let line = 0; line <= lines; line++) {
    const [text, top] = [label(line * step), Math.round(y(line * step))];
    pen.fillStyle = colour("rule");
    pen.fillRect(SCALE_WIDTH, top, width, 1);
    pen.fillStyle = colour("muted");
    pen.fillText(text, SCALE_WIDTH - 8 - pen.measureText(text).width, top);
  }
  return y;
}

/** Writes labels along a line, but none that would touch the one before. @param {Surface} surface @param {number} y @param {[number, string][]} labels Each with its middle. */
export function drawLabels({ pen, width, colour }, y, labels) {
  pen.fillStyle = colour("muted");
  let free = -Infinity;
  for (const [x, label] of labels) {
    if (x < free) continue;
    const room = pen.measureText(label).width;
    const left = Math.min(width - room, x - room / 2);
    if (left < free) continue;
    pen.fillText(label, left, y);
    free = left + room + 14;
  }
}

/** @param {Surface} surface @param {number} x @param {string} label */
export function drawTick({ pen, width, colour }, x, label) {
  pen.fillStyle = colour("muted");
  pen.fillRect(Math.min(Math.round(x), width - 1), AXIS_HEIGHT - 5, 1, 5);
  const room = pen.measureText(label).width;
  pen.fillText(label, Math.max(0, Math.min(width - room, x - room / 2)), 10);
}

/**
 * Draws ticks at round times. Where their labels would be long, they count from an anchor.
 * @param {Surface} surface @param {Run} run @param {View} view
 * @returns {string} The axis's title.
 */
export function drawTimeAxis(surface, run, { from, to }) {
  const step = BigInt(Math.round(roundStep(Math.max(1, ((to - from) * 90) / surface.width))));
  const [zero, first, last] = [run.timeOf(0), run.timeOf(Math.ceil(from)), run.timeOf(Math.floor(to))];
  const firstTick = ((first + (first > 0n ? step - 1n : 0n)) / step) * step;
  const anchor = Math.abs(Number(firstTick / step)) > 5000 ? firstTick : 0n;
  const unit = unitOf(Math.max(Math.abs(Number(last - anchor)), Math.abs(Number(firstTick - anchor))));
  for (let tick = firstTick; tick <= last; tick += step) {
    const x = ((Number(tick - zero) - from) / (to - from)) * surface.width;
    drawTick(surface, x, `${anchor ? "+" : ""}${exactly(tick - anchor, unit)}`);
  }
  return anchor ? exactly(anchor) : "Time";
}
