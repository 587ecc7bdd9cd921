//! Where a job's programs come from.

use serde_json::{Value, json};

use super::instructions::Program;
use super::products::LayerProducts;
use crate::units::{Nanos, Rank};

/// All that the proxy and the simulator know of what they run. Every rank holds an equal one.
pub trait ProgramSource: Sync {
    /// The `mode` of the summary and the traces.
    fn mode(&self) -> &str;

    fn world_size(&self) -> u32;

    /// What `rank` does in one iteration. Any rank may ask for any other's.
    fn program(&self, rank: Rank) -> Program;

    /// Iterations so far apart are alike. Others may differ in their sizes and lengths, and in nothing else.
    fn period(&self) -> u32 {
        1
    }

    /// That of a measured iteration. `program` is the first's.
    fn program_in(&self, rank: Rank, _iteration: u64) -> Program {
        self.program(rank)
    }

    /// The summary's `model` and `layout`.
    fn model_and_layout(&self) -> (&str, Value) {
        ("", json!({}))
    }

    fn describe_layout(&self) -> String {
        "none".to_owned()
    }

    /// More lines for a run's heading.
    fn describe(&self) -> Vec<String> {
        Vec::new()
    }

    /// What its compute is, for `--compute gemm`.
    fn layer_products(&self) -> Option<LayerProducts> {
        None
    }

    /// The samples that a rank's compute stands for, which `--rebalance` moves one by one.
    fn batch_size(&self) -> u64 {
        1
    }

    /// Those of the whole job in one iteration.
    fn tokens(&self) -> Option<f64> {
        None
    }

    /// The stages of rank 0's pipeline, ascending. Waiting for their compute is its bubble.
    fn pipeline(&self) -> Vec<Rank> {
        vec![Rank::ROOT]
    }

    /// A rank's place in its pipeline, from 0.
    fn stage_of(&self, _rank: Rank) -> u32 {
        0
    }

    /// The longest that the planned compute of `rank` can keep another waiting, which the watchdog allows for.
    fn longest_compute(&self, rank: Rank) -> Nanos {
        self.program(rank).compute_time()
    }
}
