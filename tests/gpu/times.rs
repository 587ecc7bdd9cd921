//! The trace against what the stand-ins know to have happened.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::common::trace::Trace;
use crate::host::{AWARE_MPIS, BACKENDS, Host};

/// When each step really ran, in each iteration. MPI's calls are timed on the host, so there the trace is the truth.
fn truth(host: &Host, rank: u32, trace: &Trace, is_mpi: bool) -> Vec<Vec<Range<i64>>> {
    let mut ran: BTreeMap<i64, Vec<Range<i64>>> = BTreeMap::new();
    for line in host.journal(rank, "ran").iter().filter(|line| !line.contains("copy")) {
        let numbers: Vec<i64> = line.split(' ').map_while(|word| word.parse().ok()).collect();
        ran.entry(numbers[0]).or_default().push(numbers[1]..numbers[2]);
    }
    // Streams are made in the order of their numbers, and the measured iterations are the last thing on each.
    let on_gpu = trace.steps.iter().filter(|step| !is_mpi || step.planned.is_some());
    let mut streams: BTreeMap<u64, Vec<Range<i64>>> = on_gpu.map(|step| (step.stream, Vec::new())).collect();
    assert_eq!(streams.len(), ran.len());
    streams.values_mut().zip(ran.into_values()).for_each(|(stream, ran)| *stream = ran);
    let mut truth = trace.iterations.clone();
    for spans in truth.iter_mut().rev() {
        for (span, step) in
            spans.iter_mut().zip(&trace.steps).rev().filter(|(_, step)| !is_mpi || step.planned.is_some())
        {
            *span = streams.get_mut(&step.stream).unwrap().pop().unwrap();
        }
    }
    truth
}

fn length(span: &Range<i64>) -> i64 {
    span.end - span.start
}

/// A busy machine does not upset this: the stand-ins' times follow from the lengths of the work.
fn check(host: &Host, rank: u32, backend: &str) {
    let trace = host.trace(rank);
    let truth = truth(host, rank, &trace, AWARE_MPIS.contains(&backend));
    let (mut excesses, mut offsets) = (Vec::new(), Vec::new());
    for (traced, truth) in trace.iterations.iter().zip(&truth) {
        for (index, step) in trace.steps.iter().enumerate() {
            let (traced, real) = (&traced[index], &truth[index]);
            let what =
                format!("{backend}, rank {rank}, step {index}: {step:?} ran in {real:?} and is traced in {traced:?}");
            let same_stream = trace.steps[..index].iter().rposition(|other| other.stream == step.stream);
            for &earlier in step.after.iter().chain(&same_stream) {
                assert!(truth[earlier].end <= real.start, "{what}, before step {earlier} ended");
            }
            // A delay may be shortened by what its launch is thought to cost, which is at most 20 us.
            assert!(step.planned.is_none_or(|planned| (0..=20_040).contains(&(planned - length(real)))), "{what}");
            let error = trace.clock_error;
            assert!(traced.start <= real.start + error && real.end <= traced.end + error, "{what}, within {error}");
            offsets.push((traced.end - real.end).abs());
            excesses.push((length(traced) - length(real)).abs() - length(real) / 1000);
        }
    }
    // Where the GPU waited for the host, the events around a step are rightly further apart than its kernel.
    excesses.sort();
    assert!(excesses[excesses.len() / 4] <= 100, "{backend}, rank {rank}: {excesses:?}");
    // An error that is stated can still be too large. An anchor is poor only if all its tries were interrupted.
    offsets.sort();
    assert!(offsets[offsets.len() / 4] <= 100_000, "{backend}, rank {rank}: {offsets:?}");
}

#[test]
fn steps_wait_as_planned_and_are_traced_when_they_ran() {
    for backend in BACKENDS {
        for (mode, flags) in [("fsdp", "--shard 2"), ("hybrid_2d", "--pp 2 --microbatches 3")] {
            let host = Host::new(backend).with("STANDIN_TIMES=1");
            host.run(mode, 4, &format!("--forward-ms 20 {flags}")).succeeded();
            (0..4).for_each(|rank| check(&host, rank, backend));
        }
    }
}

/// An iteration has at most 10 delays. Times across more than three iterations come in steps of 4 ms.
#[test]
fn times_keep_their_precision_when_the_gpus_clock_is_hours_on() {
    for backend in ["nccl", "rccl"] {
        let host = Host::new(backend).with("STANDIN_TIMES=1 STANDIN_LAPSE_AFTER=30");
        host.run("dp", 2, "--buckets 8 --forward-ms 3 -r 40").succeeded();
        assert_eq!(host.trace(0).iterations.len(), 40);
        (0..2).for_each(|rank| check(&host, rank, backend));
    }
}

/// The stand-in's events take 6 us each here, so a step costs 12 us beside its delay.
#[test]
fn a_delay_is_shortened_by_both_events_of_its_step() {
    for backend in ["nccl", "mpi_gpu_hip"] {
        let host = Host::new(backend).with("STANDIN_TIMES=1 STANDIN_EVENT_NS=6000");
        host.run("dp", 1, "--buckets 4").succeeded();
        let trace = host.trace(0);
        for (step, real) in trace.steps.iter().zip(&truth(&host, 0, &trace, true)[0]) {
            let less = step.planned.map(|planned| planned - length(real));
            assert!(less.is_none_or(|less| (11_900..=20_040).contains(&less)), "{backend}: {step:?} ran in {real:?}");
        }
    }
}

#[test]
fn late_delays_get_a_warning_and_early_ones_are_refused() {
    for backend in ["nccl", "mpi_gpu_hip"] {
        let sliced = Host::new(backend).with("STANDIN_DELAY_PERCENT=$((RANK == 1 ? 200 : 100))");
        let said = sliced.run("dp", 2, "").succeeded().stderr;
        assert!(sliced.warns("late_delays") && said.contains("a delay of 4ms takes 8"), "{said}");
        Host::new(backend).with("STANDIN_DELAY_PERCENT=50").run("dp", 2, "").refused(1, &["a delay of 4", "clock"]);
    }
}

#[cfg(feature = "netcheck")]
#[test]
fn netcheck_warns_of_late_delays_once_though_it_connects_for_each_split() {
    let host = Host::new("nccl").with("STANDIN_DELAY_PERCENT=200");
    let said = host.run("netcheck", 2, "--ranks-per-node 1 --seconds 0.01 -e 1K --op all_reduce").stderr;
    assert_eq!(said.matches("a delay of 4ms takes").count(), 1, "{said}");
}
