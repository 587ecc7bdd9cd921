//! The analyzer on PyTorch traces, beside a bare scan of the same bytes, HTA and TraceLens.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use rayon::prelude::*;

use crate::analyzer::analyze;
use crate::job::{Job, SLOW_RANK, Work};
use crate::measure::{Bench, SKEWBENCH, best, cost, output};
use crate::texts;

const RANKS: i64 = Job::MILLION.ranks();
const STEPS: i64 = 50;
/// Each is followed by an all-reduce. TraceLens's time grows with the square of their number, so they are few.
const LAYERS: i64 = 20;
const KERNELS_IN_LAYER: i64 = 10;
/// As NCCL used to name it, since HTA knows no other name. It also ignores one under a hundredth of a step.
const ALL_REDUCE: &str = "ncclKernel_AllReduce_RING_LL_Sum___nv_bfloat16";

/// Each peer's name, the variable for a Python that has it, and a program that ends by printing the straggler.
const PEERS: [(&str, &str, &str); 2] = [
    (
        "HTA",
        "SKEWBENCH_PEER_HTA",
        "from hta.trace_analysis import TraceAnalysis
print(TraceAnalysis(trace_dir='steps').get_potential_stragglers(num_candidates=1)[0])",
    ),
    (
        "TraceLens",
        "SKEWBENCH_PEER_TRACELENS",
        "import glob, TraceLens
files = sorted(glob.glob('steps/*'))
print(TraceLens.NcclAnalyser(files, len(files), use_multiprocessing=True).build_df_straggler_summary()['rank'].iloc[0])",
    ),
];

pub fn run(bench: &mut Bench) -> Result<()> {
    texts::pytorch(Job::MILLION, &bench.path("pytorch"))?;
    let ours = analyze(bench, "pytorch")?;
    let gzip = best(bench.command("gzip", "-dc").args((0..RANKS).map(|rank| format!("pytorch/rank_{rank}.json.gz"))))?;
    bench.check("time over that of gzip -dc", ours.seconds / gzip.seconds, ..=1.0);
    println!("  time over a bare scan: {:.1}", ours.seconds / bare_scan(&bench.path("pytorch"))?);
    beside_peers(bench)
}

/// The peers need steps, operators and launches, which the job of a million kernels lacks.
fn beside_peers(bench: &mut Bench) -> Result<()> {
    write_steps(&bench.path("steps"))?;
    let found = bench.json("analyze steps")?;
    ensure!(
        found["totals"]["collectives"] == STEPS * LAYERS && found["stragglers"][0]["rank"] == SLOW_RANK,
        "a quick wrong answer: {} {}",
        found["totals"],
        found["stragglers"]
    );
    let (ours, scan) = (best(&mut bench.command(SKEWBENCH, "analyze steps"))?, bare_scan(&bench.path("steps"))?);
    println!("  analyze, with operators and launches: {:.3} s, {:.0} MB", ours.seconds, ours.megabytes);
    println!("  time over a bare scan: {:.1}", ours.seconds / scan);
    for (name, variable, program) in PEERS {
        let Ok(python) = std::env::var(variable) else { continue };
        let mut peer = bench.command(&python, "-c");
        // This run also lets Python compile the peer's modules.
        let said = output(peer.arg(program))?;
        ensure!(said.lines().last() == Some(&SLOW_RANK.to_string()), "{name} did not name rank {SLOW_RANK}: {said}");
        let theirs = cost(&mut peer)?;
        println!("  {name}: {:.2} s, {:.0} MB in its largest process", theirs.seconds, theirs.megabytes);
        bench.check(&format!("times faster than {name}"), theirs.seconds / ours.seconds, 10.0..);
    }
    Ok(())
}

/// The best of five times to inflate every file and count its braces, with our library and on all cores.
fn bare_scan(folder: &Path) -> Result<f64> {
    let braces = |rank: i64| {
        let file = File::open(folder.join(format!("rank_{rank}.json.gz")))?;
        let (mut text, mut count) = (BufReader::with_capacity(256 << 10, GzDecoder::new(file)), 0);
        while let piece @ [_, ..] = text.fill_buf()? {
            let length = piece.len();
            count += memchr::memchr_iter(b'{', piece).count();
            text.consume(length);
        }
        ensure!(count as i64 > STEPS * LAYERS * KERNELS_IN_LAYER, "the scan missed events");
        Ok(())
    };
    (0..5).try_fold(f64::MAX, |least, _| {
        let began = Instant::now();
        (0..RANKS).into_par_iter().try_for_each(braces)?;
        Ok(least.min(began.elapsed().as_secs_f64()))
    })
}

/// One rank's trace. Times are in microseconds. No event is held, since a child's peak memory counts this process's.
struct RankTrace {
    rank: i64,
    file: BufWriter<GzEncoder<File>>,
    events: u32,
    /// Of its device.
    now: i64,
}

impl RankTrace {
    fn create(folder: &Path, rank: i64) -> Result<Self> {
        let file = File::create(folder.join(format!("rank_{rank}.json.gz")))?;
        let mut file = BufWriter::new(GzEncoder::new(file, Compression::default()));
        let job = format!(r#"{{"backend": "nccl", "rank": {rank}, "world_size": {RANKS}}}"#);
        write!(file, r#"{{"schemaVersion": 1, "distributedInfo": {job}, "traceEvents": ["#)?;
        Ok(Self { rank, file, events: 0, now: 2_000_000 })
    }

    /// One with no `stream` is of the host.
    fn add(&mut self, category: &str, name: &str, [ts, dur]: [i64; 2], stream: Option<i64>, args: &str) -> Result<()> {
        let (pid, tid) = stream.map_or((700 + self.rank, 700 + self.rank), |stream| (self.rank, stream));
        writeln!(self.file, "{}", if self.events > 0 { "," } else { "" })?;
        self.events += 1;
        write!(self.file, r#"{{"ph": "X", "cat": "{category}", "name": "{name}", "pid": {pid}, "tid": {tid}, "#)?;
        Ok(write!(self.file, r#""ts": {ts}, "dur": {dur}, "args": {{{args}}}}}"#)?)
    }

    /// An operator, its launch and its kernel. `more` is added to the kernel's arguments.
    fn launch(&mut self, operator: &str, kernel: &str, length: i64, stream: i64, more: &str) -> Result<()> {
        let (id, start, device) = (self.events + 1, self.now, self.rank);
        let ids = format!(r#""External id": {id}, "correlation": {id}"#);
        self.now += length + 2;
        self.add("cpu_op", operator, [start - 30, 20], None, &format!(r#""External id": {id}"#))?;
        self.add("cuda_runtime", "cudaLaunchKernel", [start - 25, 8], None, &ids)?;
        let args = format!(r#"{ids}, "device": {device}, "stream": {stream}{more}"#);
        self.add("kernel", kernel, [start, length], Some(stream), &args)
    }
}

fn write_steps(folder: &Path) -> Result<()> {
    std::fs::create_dir(folder)?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut traces = (0..RANKS).map(|rank| RankTrace::create(folder, rank)).collect::<Result<Vec<_>>>()?;
    let sizes = r#""dtype": "BFloat16", "In msg nelems": 16777216, "Out msg nelems": 16777216"#;
    let group = format!(r#""Process Group Name": "0", "Process Group Ranks": "{:?}""#, Vec::from_iter(0..RANKS));
    let call = format!(r#", "Collective name": "allreduce", {sizes}, "Group size": {RANKS}, {group}"#);
    for step in 0..STEPS {
        let began = traces[0].now;
        for _ in 0..LAYERS {
            for trace in &mut traces {
                let usual = if trace.rank == SLOW_RANK { 390 } else { 300 };
                for _ in 0..KERNELS_IN_LAYER {
                    trace.launch("aten::mm", Work::Compute.name().0, usual + random.i64(0..20), 7, "")?;
                }
            }
            let end = traces.iter().map(|trace| trace.now).max().unwrap_or(0) + random.i64(1500..1600);
            for trace in &mut traces {
                trace.launch("record_param_comms", ALL_REDUCE, end - trace.now, 27, &call)?;
            }
        }
        for trace in &mut traces {
            trace.add("user_annotation", &format!("ProfilerStep#{step}"), [began - 40, trace.now - began], None, "")?;
        }
    }
    for RankTrace { mut file, .. } in traces {
        write!(file, "]}}")?;
        file.into_inner().map_err(|error| error.into_error())?.finish()?;
    }
    Ok(())
}
