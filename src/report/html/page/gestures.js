// Turns the wheel, drags, double clicks and keys on the timeline into zooming and panning.

/**
 * @typedef {object} Moves
 * @property {(factor: number, x: number) => void} zoom `x` is the share of the width that stays in place.
 * @property {(widths: number) => void} pan
 * @property {() => number} cursor The share of the width at which the keyboard's cursor is.
 * @property {() => void} reset
 * @property {() => void} letGo
 */

/** A click waits this many milliseconds for a second one, so that a double click picks nothing. */
const DOUBLE_CLICK = 300;

export class Gestures {
  hasDragged = false;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  pendingClick;

  /** @param {MouseEvent} event @param {() => void} act */
  click({ detail }, act) {
    clearTimeout(this.pendingClick);
    if (detail < 2 && !this.hasDragged) this.pendingClick = setTimeout(act, DOUBLE_CLICK);
  }

  /** @param {HTMLElement} canvas @param {Moves} moves */
  listen(canvas, { zoom, pan, cursor, reset, letGo }) {
    const shareOf = (/** @type {MouseEvent} */ event) => event.offsetX / canvas.clientWidth;
    canvas.addEventListener(
      "wheel",
      (event) => {
        const perStep = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
        const zooms = event.ctrlKey || event.metaKey;
        if (!zooms && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
        event.preventDefault();
        if (zooms) zoom(2 ** Math.max(-1, Math.min(1, (event.deltaY * perStep) / 100)), shareOf(event));
        else pan((event.deltaX * perStep) / canvas.clientWidth);
      },
      { passive: false },
    );
    canvas.ondblclick = (event) => zoom(0.25, shareOf(event));

    let lastX = 0;
    canvas.onpointerdown = (event) => {
      clearTimeout(this.pendingClick);
      [lastX, this.hasDragged] = [event.clientX, false];
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (event.buttons !== 1 || (!this.hasDragged && Math.abs(event.clientX - lastX) < 4)) return;
      pan((lastX - event.clientX) / canvas.clientWidth);
      [lastX, this.hasDragged] = [event.clientX, true];
    };

    canvas.addEventListener("keydown", (event) => {
      const act = {
        "+": () => zoom(0.5, cursor()),
        "=": () => zoom(0.5, cursor()),
        "-": () => zoom(2, cursor()),
        0: reset,
        ArrowLeft: event.shiftKey && (() => pan(-0.2)),
        ArrowRight: event.shiftKey && (() => pan(0.2)),
        Escape: letGo,
      }[event.key];
      if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      act();
    });
  }
}
