//! The energy of a run, for people.

use crate::energy::{Energy, KindEnergy};
use crate::text::{counted, figure, table};

pub fn text(energy: &Energy) -> String {
    let parts = Vec::from_iter(energy.parts.iter().map(|part| part.name())).join(", ");
    let meters = counted(energy.meters.iter().filter(|meter| meter.joules.is_some()).count(), "meter");
    let partial = if energy.whole { "" } else { ", which cover ONLY PART of the job" };
    let range = |[low, high]: [f64; 2]| format!("{} to {}", figure(low), figure(high));
    let row = |kind: &KindEnergy| {
        vec![
            kind.name.clone(),
            figure(kind.watts),
            range(kind.watts_interval),
            figure(kind.joules),
            range(kind.joules_interval),
            format!("{:.1}%", 100.0 * kind.joules / energy.measured_joules),
        ]
    };
    let header = ["kind", "watts", "95% interval", "joules", "95% interval", "share"];
    let fit = fit(energy);
    format!(
        "Measured:   {} J in the measured iterations ({}), {} W on average\n\
         Meters:     {meters} ({parts}){partial}\n\
         Fit:        {fit}\n\n\
         Estimates. A kind's watts come on top of idle, while all ranks do it:\n{}\n\n\
         Compute is emulated, and does not draw the power of real compute.",
        figure(energy.measured_joules),
        energy.measured_ns,
        figure(energy.measured_joules / energy.measured_ns.as_f64() * 1e9),
        table(&header, 1, energy.kinds.iter().map(row))
    )
}

/// How well the powers explain the meters.
pub fn fit(energy: &Energy) -> String {
    energy.residual.map_or("too few ticks for a residual".to_owned(), |residual| {
        format!(
            "residual {:.1}% of an interval's energy; the powers give {:.1}% of the measured joules",
            100.0 * residual,
            100.0 * (1.0 - energy.unexplained)
        )
    })
}
