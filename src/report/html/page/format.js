// Numbers as people read them. Units are written as the text report writes them, since its sentences are on the page.

/** @typedef {[number, string]} Unit */

/** @type {Unit[]} */
const UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "us"],
  [1, "ns"],
];

const GROUPED = new Intl.NumberFormat("en-US");

/** @param {number} nanos */
export function unitOf(nanos) {
  return UNITS.find(([per]) => Math.abs(nanos) >= per) ?? UNITS[3];
}

/** @param {number} number */
export function whole(number) {
  return GROUPED.format(number);
}

/** With four digits at most. @param {number} nanos */
export function duration(nanos, digits = 4) {
  const rounded = Number(Math.round(nanos).toPrecision(digits));
  /** Minutes and hours begin at two. @type {Unit} */
  const [per, unit] = rounded >= 7200e9 ? [3600e9, "h"] : rounded >= 120e9 ? [60e9, "min"] : unitOf(rounded);
  return `${Number((Math.round(nanos) / per).toPrecision(digits))}${unit}`;
}

/** To the nanosecond, with as many decimals as its neighbours in a column. @param {bigint} nanos @param {Unit} unit */
export function inColumn(nanos, [per, name]) {
  const size = nanos < 0n ? -nanos : nanos;
  const fraction = (BigInt(per) + (size % BigInt(per))).toString().slice(1);
  return `${nanos < 0n ? "-" : ""}${size / BigInt(per)}${fraction && "."}${fraction}${name}`;
}

/** Every digit that is not a trailing zero. @param {bigint | number} nanos */
export function exactly(nanos, unit = unitOf(Number(nanos))) {
  return inColumn(BigInt(nanos), unit).replace(/(?:\.0+|(\.\d*[1-9])0+)(?=\D)/, "$1");
}

/** @param {number} share */
export function percent(share) {
  return `${(100 * share).toFixed(1)}%`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return power === 0 ? `${bytes} B` : `${(bytes / 1024 ** power).toFixed(1)} ${"KMGTP"[power - 1]}iB`;
}

const FOUR_DIGITS = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 });

/** @param {number} value @param {string} [unit] */
export function figure(value, unit) {
  return `${FOUR_DIGITS.format(value)}${unit ? ` ${unit}` : ""}`;
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {{rank: number | null, host: string | null}} place */
export function rankOnHost({ rank, host }) {
  return `Rank ${rank}${host === null ? "" : ` on ${host}`}`;
}

/** @param {string} text */
export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
