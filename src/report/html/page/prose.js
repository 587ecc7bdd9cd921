// The analyzer's sentences, with their commands, flags and variables set as code.

import { el } from "./dom.js";
import { capitalised } from "./format.js";

/** @import { Warning } from "./summary.js" */

const CODE = /(`[^`]+`|(?<![^\s(])--[a-z][a-z0-9-]*|\b[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+\b(?:=\w+)?)/;

/** @param {string} text */
export function prose(text) {
  const parts = text.split(CODE).map((part, at) => (at % 2 ? el("code", "", part.replaceAll("`", "")) : part));
  return el("span", "", ...parts);
}

/** @param {string} text */
export function paragraph(text, className = "") {
  return el("p", className, prose(text));
}

/** @param {Pick<Warning, "message">[]} warnings */
export function doubts(warnings) {
  return warnings.map(({ message }) => paragraph(`${capitalised(message)}.`, "doubt"));
}
