// What the Rust beside this folder writes. Times are nanoseconds, and a track is a place in `ranks`.

export interface Summary {
  title: string;
  version: string;
  verdict: string;
  headline: string;
  details: string[];
  simulated: boolean;
  facts: [string, string][];
  warnings: Warning[];
  changes: Comparison | null;
  /** It has one of the two. */
  job?: Job;
  network?: Network;
}

export interface Job {
  /** What writes this page, but for `-o`. */
  command: string;
  period: string;
  /** What the first rank's clock read at time 0. */
  origin: string;
  /** The time from which all others count. */
  base: string;
  length: number;
  events: number;
  /** What `--keep` and `--keep-ranks` asked for. */
  asked: { from: number; to: number; tracks: number[] } | null;
  bins: Grid;
  columns: Grid;
  /** Whether lateness leaves out sends and receives. */
  omits_pairs: boolean;
  records_compute: boolean;
  findings: Finding[];
  hang: Hang | null;
  steps: { marked: boolean; median: number | null; per_bar: number; bars: StepBar[] };
  ranks: Rank[];
  folds: Fold[];
  /** By stage and then replica, the tracks of each. */
  replicas: { cells: number[][][]; is_linked: boolean } | null;
  groups: Group[];
  kinds: Kind[];
  bandwidth: (Speed & { group: string; group_size: number; count: number })[];
  occurrences: { collective: number; pair: boolean }[];
  names: Record<number, string>;
  ops: Op[];
  rails: Rails | null;
  energy: Energy | null;
}

export interface Finding {
  cause: string;
  fault: string;
  share: string | null;
  evidence: string | null;
  advice: string;
  view: { from: number; to: number; tracks: number[]; collective: number | null; caption: string } | null;
}

export interface Hang {
  culprits: { rank: number; host: string | null; track: number | null; fault: string; words: string[] }[];
  waits: Wait[];
  /** Without `to`, the record ends at `from`, and the rank was in its wait some time later. */
  stuck: { track: number; from: number; to: number | null; wait: number | null }[];
}

export interface Wait {
  ranks: string;
  count: number;
  tracks: number[];
  name: string;
  place: string;
  whom: string;
  behind: { culprit?: number; wait?: number } | null;
}

export interface StepBar {
  number: number;
  from: number;
  to: number;
  duration: number;
  slow: boolean;
  whole: boolean;
  /** The mean rank's. */
  time: number[];
}

export interface Speed {
  op: string;
  bytes: number;
  algbw_gb_s: number;
  busbw_gb_s: number;
}

/** Hosts go by their places in `hosts`. */
export interface Network {
  hosts: string[];
  usual_gb_s: number | null;
  pairs: Pair[];
  faults: { kind: string; hosts: number[]; rails: number[]; words: string }[];
  sweep: (Speed & { ns: number; wrong: number })[];
}

export interface Pair {
  from: number;
  to: number;
  rail: number;
  gb_s: number;
  latency: number;
  alone: boolean;
}

export interface Comparison {
  words: string[];
  sides: string[];
  metrics: Metric[];
  breakdown: Metric[];
  warnings: Warning[];
}

export interface Metric {
  name: string;
  is_rate: boolean;
  a: number | null;
  b: number | null;
  /** In percent of A. */
  change: number | null;
  noise: number | null;
  exceeds_noise: boolean;
  worse: boolean;
}

export interface Warning {
  kind: string;
  message: string;
}

export interface Grid {
  start: number;
  step: number;
  count: number;
}

export interface Rank {
  rank: number;
  host: string | null;
  pid: number | null;
  process: string | null;
  /** Against the first rank's clock. */
  clock_error: number;
  mark: "straggler" | "culprit" | "slow link" | null;
  /** Compute, transfer, wait and idle. */
  time: number[];
}

export interface Fold {
  tracks: number[];
  ranks: string;
  outlier: boolean;
}

export interface Group {
  ranks: string;
  tracks: number[];
  label: string | null;
  inferred: boolean;
  pair: boolean;
  count: number;
  skew: number;
  wait: number;
  transfer: number;
  slow_factor: number | null;
}

export interface Spread {
  name: string;
  count: number;
  median: number;
  p99: number;
  histogram: number[];
}

export interface Kind extends Spread {
  skew: number;
  wait: number;
  transfer: number;
}

export interface Op {
  name: number;
  role: "compute" | "wait" | "communication";
  stream: number;
  bytes: number | null;
}

export interface WindowKind extends Spread {
  negative: number;
}

export interface Rail {
  rail: number;
  circuits: number;
  windows: number;
  negative: number;
  disjoint: number;
  quantiles: (number | null)[];
}

export interface Rails {
  nodes: number;
  clock_error: number | null;
  /** Whether a rail-wide window holds a proxy's pause between iterations. */
  paused: boolean;
  node_kinds: WindowKind[];
  kinds: WindowKind[];
  rails: Rail[];
  warnings: Warning[];
}

export interface Energy {
  measured_joules: number;
  measured_ns: number;
  /** Whether every rank has each of `parts` measured. */
  whole: boolean;
  parts: string[];
  fit: string;
  kinds: { name: string; watts: number; watts_interval: number[]; joules: number; joules_interval: number[] }[];
  meters: { name: string; host: string; part: string; ranks: string; joules: number | null; failure: string | null }[];
  warnings: Warning[];
}
