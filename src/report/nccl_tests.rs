//! `netcheck`'s sweep as nccl-tests prints it.

use crate::text::{figure, printable};
use crate::trace::network::SweepRow;
use crate::trace::summary::RankPlace;
use crate::units::OpKind;

/// With the columns and the closing lines of nccl-tests. Small figures keep their digits, where it would print 0.00.
pub fn table(op: OpKind, rows: &[SweepRow], places: &[RankPlace]) -> String {
    let (program, reduction) = match op {
        OpKind::AllToAll => ("alltoall", "none"),
        OpKind::AllGather => (op.name(), "none"),
        _ => (op.name(), "sum"),
    };
    let line = |mark: &str, [size, count, kind, reduction, root]: [&str; 5], [time, algbw, busbw, wrong]: [&str; 4]| {
        let figures = format!(" {time:>9} {algbw:>9} {busbw:>9} {wrong:>6}");
        format!("{mark}{size:>11} {count:>13} {kind:>9} {reduction:>7} {root:>7}{figures}{figures}")
    };
    let (mut lines, ranks) = (vec![format!("# Collective test starting: {program}_perf")], places.len() as u64);
    lines.extend(places.iter().map(|place| format!("#  Rank {:>2} on {}", place.rank.0, printable(&place.host))));
    lines.extend([
        "# Calls are made out of place only. The in-place columns repeat those figures.".to_owned(),
        format!("#{:>76}{:>35}", "out-of-place", "in-place"),
        line("#", ["size", "count", "type", "redop", "root"], ["time", "algbw", "busbw", "#wrong"]),
        line("#", ["(B)", "(elements)", "", "", ""], ["(us)", "(GB/s)", "(GB/s)", ""]),
    ]);
    for row in rows {
        let count = row.bytes / size_of::<f32>() as u64 / if op == OpKind::AllReduce { 1 } else { ranks };
        let figures =
            [figure(row.ns.as_f64() / 1e3), figure(row.algbw_gb_s), figure(row.busbw_gb_s), row.wrong.to_string()];
        let (size, count) = (row.bytes.to_string(), count.to_string());
        lines.push(line(" ", [&size, &count, "float", reduction, "-1"], figures.each_ref().map(String::as_str)));
    }
    let wrong = rows.iter().filter(|row| row.wrong > 0).count();
    let mean = rows.iter().map(|row| row.busbw_gb_s).sum::<f64>() / rows.len().max(1) as f64;
    lines.push(format!("# Out of bounds values : {wrong} {}", if wrong == 0 { "OK" } else { "FAILED" }));
    lines.push(format!("# Avg bus bandwidth    : {}\n#", figure(mean)));
    lines.join("\n")
}
