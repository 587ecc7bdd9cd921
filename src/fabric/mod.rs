//! What `netcheck` measures between hosts, and the fewest faults that explain it. docs/netcheck.md gives the method.

mod flows;
pub mod host_list;
mod pairs;
mod rounds;
mod survey;
#[cfg(test)]
mod tests;
mod thresholds;
pub mod topology;
mod uplinks;
mod verdict;

pub use self::flows::{Fabric, Flow, FlowSpeed, SurveyRequest};
pub use self::survey::survey;
pub use self::thresholds::TRIES;
pub use self::verdict::drain_list;
