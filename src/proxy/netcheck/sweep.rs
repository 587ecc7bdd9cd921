//! Each collective over sizes, on all ranks.

use super::request::CheckRequest;
use super::transfers::{MAX_CALLS, MIN_CALLS, Transfers, collective};
use crate::proxy::console;
use crate::report::nccl_tests;
use crate::report::network::sweep_table;
use crate::text::some_of;
use crate::trace::WarningKind;
use crate::trace::network::{NetworkVerdict, SweepRow};
use crate::units::{Bytes, Nanos, OpKind, Rank};

/// All ranks call this together. Says whether it got to the end.
pub fn run(transfers: &mut Transfers<'_>, request: &CheckRequest) -> bool {
    let (world, sweep) = (transfers.proxy.world, &request.sweep);
    for &op in &sweep.ops {
        let (mut rows, mut is_stopped) = (Vec::new(), false);
        for bytes in sweep.sizes_of(op, world.size()) {
            is_stopped = world.any(transfers.recorder.wants_stop());
            if is_stopped {
                break;
            }
            rows.push(measure(transfers, op, bytes, request.seconds));
            if sweep.may_end_early && rows.last().is_some_and(|row| row.ns.scaled(MIN_CALLS as f64) > request.seconds) {
                break;
            }
        }
        transfers.recorder.summary(|builder| {
            match sweep.as_nccl_tests {
                true => console::verbatim(&nccl_tests::table(op, &rows, &builder.summary_mut().ranks)),
                false => console::result(&format!("\n{}", sweep_table(&rows))),
            }
            builder.summary_mut().network.get_or_insert_default().sweep.append(&mut rows);
        });
        if is_stopped {
            return false;
        }
    }
    true
}

/// Only rank 0's has `wrong`.
fn measure(transfers: &mut Transfers<'_>, op: OpKind, bytes: u64, length: Nanos) -> SweepRow {
    let world = transfers.proxy.world;
    let slowest = |time: Nanos| world.longest(time).max(Nanos(1));
    let call = collective(op, bytes);
    let are_right = world.gather(&transfers.verify(call.clone()));
    let wrong = Vec::from_iter((0..).map(Rank).zip(are_right).filter(|(_, is_right)| !is_right).map(|(rank, _)| rank));
    if !wrong.is_empty() {
        note_wrong_values(transfers, op, bytes, &wrong);
    }
    world.barrier();
    let once = slowest(transfers.run(std::slice::from_ref(&call))[0].length());
    let calls = vec![call; ((length.0 / once.0) as usize).clamp(MIN_CALLS, MAX_CALLS)];
    let began = transfers.begin_round();
    let spans = transfers.run(&calls);
    transfers.end_round(began, calls, &spans);
    let ns = slowest((spans[spans.len() - 1].end - spans[0].start).scaled(1.0 / spans.len() as f64));
    let algbw_gb_s = bytes as f64 / ns.as_f64();
    SweepRow {
        op,
        bytes,
        ns,
        algbw_gb_s,
        busbw_gb_s: algbw_gb_s * op.bus_factor(world.size()),
        wrong: wrong.len() as u32,
    }
}

fn note_wrong_values(transfers: &Transfers<'_>, op: OpKind, bytes: u64, ranks: &[Rank]) {
    transfers.recorder.summary(|builder| {
        let summary = builder.summary_mut();
        let places =
            some_of(ranks.iter().map(|rank| format!("rank {rank} on {}", summary.ranks[rank.0 as usize].host)));
        let warning = WarningKind::WrongValues.saying(format!(
            "{} of {} gave wrong values to {places}. Suspect the library, the network or the memory",
            op.name(),
            Bytes(bytes)
        ));
        summary.network.get_or_insert_default().verdict = NetworkVerdict::Faulty;
        console::warn(&warning.message);
        builder.warn(&warning);
    });
}
