//! A summary, for people.

use crate::text::{counted, figure, printable, table};
use crate::trace::summary::{CollectiveTotals, EnergySummary, GemmSummary, Summary};
use crate::units::{Bytes, Nanos};

pub fn text(summary: &Summary) -> String {
    let times = &summary.iteration_ns;
    let (Some(median), Some(exposed), Some(min), Some(max)) =
        (summary.median_iteration_ns, summary.exposed_ns, times.iter().min(), times.iter().max())
    else {
        return "No iteration was measured.".to_owned();
    };
    let latest = if (times.len() as u64) < summary.iterations { "the latest " } else { "" };
    let share = 100.0 * exposed.as_f64() / median.as_f64().max(1.0);
    let simulated = if summary.simulated { "simulated " } else { "" };
    let bubble = match summary.bubble_ns {
        Nanos::ZERO => String::new(),
        bubble => format!("Bubble:     {bubble} of waiting for other stages, on any network\n"),
    };
    let mut text = format!(
        "Iteration:  {median} median, {min} to {max} over {latest}{}\n\
         Compute:    {} planned\n\
         {bubble}\
         Exposed:    {exposed} of communication and waiting ({share:.1}% of an iteration)",
        counted(times.len(), &format!("{simulated}iteration")),
        summary.compute_ns
    );
    text.extend(summary.prediction.as_ref().map(|one| format!("\nAccuracy:   {}", printable(&one.note))));
    text.extend(summary.gemm.as_ref().and_then(speeds));
    text.extend(summary.energy.as_ref().map(energy));
    if !summary.collectives.is_empty() {
        let header = ["operation", "group", "ranks", "count", "size", "transfer", "algbw GB/s", "busbw GB/s"];
        text += "\n\nIn one iteration:\n";
        text += &table(&header, 2, summary.collectives.iter().map(|row| cells(row, summary.iterations)));
    }
    text
}

fn cells(row: &CollectiveTotals, iterations: u64) -> Vec<String> {
    let bandwidth = |gb_s: Option<f64>| gb_s.map_or("-".to_owned(), figure);
    vec![
        row.op.name().to_owned(),
        row.group.clone(),
        row.group_size.to_string(),
        (row.count / iterations).to_string(),
        Bytes(row.bytes / iterations).to_string(),
        row.transfer_ns.scaled(1.0 / iterations as f64).to_string(),
        bandwidth(row.algbw_gb_s),
        bandwidth(row.busbw_gb_s),
    ]
}

fn speeds(gemm: &GemmSummary) -> Option<String> {
    let (rank, slowest) = gemm.tflops.iter().enumerate().min_by(|a, b| a.1.total_cmp(b.1))?;
    let (usual, slowest) = (figure(gemm.median_tflops()?), figure(*slowest));
    Some(format!("\nSpeed:      {usual} TFLOP/s on the median rank, and {slowest} on the slowest, rank {rank}"))
}

fn energy(energy: &EnergySummary) -> String {
    let parts = Vec::from_iter(energy.parts.iter().map(|part| part.name())).join(", ");
    let Some(iteration) = energy.joules_per_iteration else {
        return format!(
            "\nEnergy:     {} J in all iterations, of ONLY PART of the job",
            figure(energy.measured_joules)
        );
    };
    let token = energy.joules_per_token.map(|joules| format!(", {} J a token", figure(joules))).unwrap_or_default();
    format!("\nEnergy:     {} J an iteration{token} ({parts})", figure(iteration))
}
