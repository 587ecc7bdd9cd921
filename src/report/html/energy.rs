//! A run's energy and its meters, for a page.

use serde_json::{Value, json};

use crate::energy::Energy;
use crate::report::energy::fit;
use crate::text::rank_list;

pub fn of(energy: &Energy) -> Value {
    let mut all = json!(energy);
    for (place, meter) in energy.meters.iter().enumerate() {
        all["meters"][place]["ranks"] = json!(rank_list(meter.record.ranks.iter().copied()));
    }
    all["fit"] = json!(fit(energy));
    all
}
