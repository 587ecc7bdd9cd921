// What summary.rs writes. Times are nanoseconds, and a track is a place in `ranks`.

export interface Summary {
  title: string;
  version: string;
  verdict: string;
  headline: string;
  details: string[];
  simulated: boolean;
  inputs: [string, string][];
  period: string;
  warnings: Warning[];
  /** What the first rank's clock read at time 0. */
  origin: string;
  /** The time from which the packed times count. */
  base: string;
  length: number;
  events: number;
  bins: Grid;
  columns: Grid;
  counts_pairs: boolean;
  ranks: Rank[];
  folds: Fold[];
  groups: Group[];
  kinds: Kind[];
  occurrences: { collective: number; pair: boolean }[];
  names: Record<number, string>;
  ops: Op[];
  rails: Rails | null;
  energy: Energy | null;
}

export interface Warning {
  kind: string;
  message: string;
}

export interface Grid {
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
  straggler: boolean;
  hung: boolean;
  slow_host: boolean;
  /** Compute, transfer, wait and unmatched communication. */
  split: number[];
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
  pairs: boolean;
}

export interface Op {
  name: number;
  compute: boolean;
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
  kinds: { name: string; watts: number; joules: number }[];
  warnings: Warning[];
}
