//! What changed since an earlier run, for a page.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::analysis::compare::{AnyComparison, MetricChange, MetricValue};
use crate::report::compare;
use crate::text::path_list;

pub fn of(earlier: &Path, later: &[PathBuf], comparison: &AnyComparison) -> Value {
    let later = path_list(later);
    let (words, sides, metrics, breakdown, warnings) = match comparison {
        AnyComparison::Runs(runs) => {
            let sides = compare::sides([earlier, Path::new(&later)], runs);
            (compare::outcome(runs), sides, &runs.metrics, &runs.breakdown[..], &runs.warnings)
        }
        AnyComparison::Networks(both) => {
            let words = [compare::network_outcome(both)].into_iter().chain(compare::unshared_faults(both));
            (words.collect(), [earlier.display().to_string(), later], &both.metrics, &[][..], &both.warnings)
        }
    };
    json!({
        "words": words,
        "sides": sides,
        "metrics": Value::from_iter(metrics.iter().map(metric)),
        "breakdown": Value::from_iter(breakdown.iter().map(metric)),
        "warnings": warnings,
    })
}

fn metric(change: &MetricChange) -> Value {
    json!({
        "name": compare::title(change),
        "is_rate": matches!(change.a.or(change.b), Some(MetricValue::GigabytesPerSecond(_))),
        "a": change.a,
        "b": change.b,
        "change": change.change_percent,
        "noise": change.noise_percent,
        "exceeds_noise": change.exceeds_noise,
        "worse": change.worse,
    })
}
