//! What a training job sends: pure functions from a model and a layout to each rank's `Program`.
//!
//! One planner serves every mode. `pipeline/` orders a rank's passes, `layer/` has the axes that add operations to a
//! layer, `gradients/` those that add them to a pass, and `optimizer.rs` ends the step.

mod accelerator;
mod architecture;
pub mod catalog;
mod cost;
pub mod dlnetbench;
mod gradients;
mod hugging_face;
mod layer;
mod layout;
pub mod memory;
mod mesh;
mod mode;
mod model;
mod optimizer;
mod partition;
mod pipeline;
mod products;
pub mod schedule;
mod source;
mod spec;
mod streams;
mod tensors;
mod writer;

pub use accelerator::Accelerator;
pub use cost::PassTimes;
pub use layout::{MeshRequest, divisors};
pub use mesh::{Mesh, TrafficPattern};
pub use mode::{Axis, Mode};
pub use model::{Model, ModelFamily};
pub use pipeline::programs_with_timed_layers;
pub use spec::{Buckets, ContextExchange, Dispatch, Framework, Recompute, Routing, TrainingStep, Workload};
