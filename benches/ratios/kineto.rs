//! Jobs as PyTorch traces, with a gzipped file for each rank.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::job::{EPOCH_NS, Job, Kernel, SLOW_RANK, Work};

/// Of the job with steps.
pub const RANKS: i64 = Job::MILLION.ranks();
pub const STEPS: i64 = 50;
/// Each is followed by an all-reduce. TraceLens's time grows with the square of their number, so they are few.
pub const LAYERS: i64 = 20;
pub const KERNELS_IN_LAYER: i64 = 10;
/// As NCCL used to name it, since HTA knows no other name. It also ignores one under a hundredth of a step.
const ALL_REDUCE: &str = "ncclKernel_AllReduce_RING_LL_Sum___nv_bfloat16";

/// One rank's trace. No event is held, since a child's peak memory counts this process's.
struct RankTrace {
    rank: i64,
    file: BufWriter<GzEncoder<File>>,
    events: u32,
    /// Of its device, in microseconds.
    now: i64,
}

impl RankTrace {
    fn create(folder: &Path, rank: i64, ranks: i64) -> Result<Self> {
        let file = File::create(folder.join(format!("rank_{rank}.json.gz")))?;
        let mut file = BufWriter::new(GzEncoder::new(file, Compression::default()));
        let job = format!(r#"{{"backend": "nccl", "rank": {rank}, "world_size": {ranks}}}"#);
        write!(file, r#"{{"schemaVersion": 1, "distributedInfo": {job}, "traceEvents": ["#)?;
        Ok(Self { rank, file, events: 0, now: 2_000_000 })
    }

    /// Times are in microseconds. One with no `stream` is of the host.
    fn add(&mut self, category: &str, name: &str, [ts, dur]: [f64; 2], stream: Option<i64>, args: &str) -> Result<()> {
        let (pid, tid) = stream.map_or((700 + self.rank, 700 + self.rank), |stream| (self.rank, stream));
        writeln!(self.file, "{}", if self.events > 0 { "," } else { "" })?;
        self.events += 1;
        write!(self.file, r#"{{"ph": "X", "cat": "{category}", "name": "{name}", "pid": {pid}, "tid": {tid}, "#)?;
        Ok(write!(self.file, r#""ts": {ts}, "dur": {dur}, "args": {{{args}}}}}"#)?)
    }

    /// An operator, its launch and its kernel. `more` is added to the kernel's arguments.
    fn launch(&mut self, operator: &str, kernel: &str, length: i64, stream: i64, more: &str) -> Result<()> {
        let (id, start, device) = (self.events + 1, self.now as f64, self.rank);
        let ids = format!(r#""External id": {id}, "correlation": {id}"#);
        self.now += length + 2;
        self.add("cpu_op", operator, [start - 30.0, 20.0], None, &format!(r#""External id": {id}"#))?;
        self.add("cuda_runtime", "cudaLaunchKernel", [start - 25.0, 8.0], None, &ids)?;
        let args = format!(r#"{ids}, "device": {device}, "stream": {stream}{more}"#);
        self.add("kernel", kernel, [start, length as f64], Some(stream), &args)
    }

    /// `more` follows the events.
    fn finish(mut self, more: &str) -> Result<()> {
        write!(self.file, "]{more}}}")?;
        self.file.into_inner().map_err(|error| error.into_error())?.finish()?;
        Ok(())
    }
}

fn create_all(folder: &Path, ranks: i64) -> Result<Vec<RankTrace>> {
    std::fs::create_dir(folder)?;
    (0..ranks).map(|rank| RankTrace::create(folder, rank, ranks)).collect()
}

/// Its kernels alone. Says how many collectives it wrote.
pub fn write(job: Job, folder: &Path) -> Result<i64> {
    let mut traces = create_all(folder, job.ranks())?;
    let collectives = job.each_kernel(|Kernel { rank, number, work, stream, start, end, .. }| {
        let (times, (name, arguments)) = ([start, end - start].map(|nanos| nanos as f64 / 1e3), work.name());
        let args = format!(r#""device": {rank}, "stream": {stream}, "correlation": {number}"#);
        traces[rank as usize].add("kernel", &format!("{name}{arguments}"), times, Some(stream), &args)
    })?;
    traces.into_iter().try_for_each(|trace| trace.finish(&format!(r#", "baseTimeNanoseconds": {EPOCH_NS}"#)))?;
    Ok(collectives)
}

/// A job with steps, operators and launches, in which `SLOW_RANK` is slow.
pub fn write_steps(folder: &Path) -> Result<()> {
    let (mut traces, mut random) = (create_all(folder, RANKS)?, fastrand::Rng::with_seed(1));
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
            let times = [began - 40, trace.now - began].map(|micros| micros as f64);
            trace.add("user_annotation", &format!("ProfilerStep#{step}"), times, None, "")?;
        }
    }
    traces.into_iter().try_for_each(|trace| trace.finish(""))
}
