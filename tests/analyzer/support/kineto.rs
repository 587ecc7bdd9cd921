//! Saves a job as the PyTorch profiler would: `Traces::new(&job).with_metadata().on_hosts(4).save()`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;

use super::job::{Job, Kernel};

pub const BASE: i64 = 1_782_967_788_000_000_000;
/// When the job starts, counted from `BASE`.
pub const START: i64 = 4_458_676_000_000_000;
pub const ELEMENTS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Traces<'a> {
    job: &'a Job,
    metadata: bool,
    host_names: bool,
    sized_grids: bool,
    ranks_per_host: usize,
}

impl<'a> Traces<'a> {
    /// Eight ranks to a host, with neither groups nor host names recorded.
    pub fn new(job: &'a Job) -> Self {
        Self { job, metadata: false, host_names: false, sized_grids: false, ranks_per_host: 8 }
    }

    /// Each communication kernel names its collective and its group.
    pub fn with_metadata(self) -> Self {
        Self { metadata: true, ..self }
    }

    /// Hosts are named `node0`, `node1` and so on.
    pub fn with_host_names(self) -> Self {
        Self { host_names: true, ..self }
    }

    /// A kernel's grid is in proportion to its time, as when it has more to do.
    pub fn with_sized_grids(self) -> Self {
        Self { sized_grids: true, ..self }
    }

    pub fn on_hosts(self, ranks_per_host: usize) -> Self {
        Self { ranks_per_host, ..self }
    }

    /// A folder with a gzipped file for each rank.
    pub fn save(self) -> TempDir {
        self.save_edited(|_, text| gzip(text.as_bytes()))
    }

    /// `edit` is given each rank and its JSON, and gives the bytes of its file.
    pub fn save_edited<B: AsRef<[u8]>>(self, edit: impl Fn(usize, String) -> B) -> TempDir {
        let folder = TempDir::new().unwrap();
        for rank in self.job.everyone() {
            fs::write(file(folder.path(), rank), edit(rank, self.text(rank))).unwrap();
        }
        folder
    }

    /// One event to a line. Each kernel follows the call that launches it.
    pub fn text(self, rank: usize) -> String {
        let (world, device, pid) = (self.job.ranks.len(), rank % self.ranks_per_host, 900 + rank);
        let mut text = String::from("{\n\"schemaVersion\": 1,\n");
        text +=
            &format!("\"distributedInfo\": {{\"backend\": \"nccl\", \"rank\": {rank}, \"world_size\": {world}}},\n");
        if self.host_names {
            text += &format!("\"host_name\": \"node{}\",\n", rank / self.ranks_per_host);
        }
        text += "\"traceEvents\": [\n";
        let starts = Vec::from_iter(self.job.step_starts.iter().map(|starts| starts[rank]));
        let ends = starts.iter().skip(1).copied().chain(self.job.ranks[rank].iter().map(|kernel| kernel.end).max());
        for (number, (start, end)) in starts.iter().zip(ends).enumerate() {
            let (ts, dur) = (micros(START + start), micros((end - start).max(0)));
            text += &format!(
                r#"{{"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#{number}", "pid": {pid}, "tid": {pid}, "ts": {ts}, "dur": {dur}}},
"#
            );
        }
        for kernel in &self.job.ranks[rank] {
            let grid = if self.sized_grids { (kernel.end - kernel.start) / 10_000 } else { 8 };
            let Kernel { name, stream, start, end } = kernel;
            let (launch, ts, dur) = (micros(START + start - 9_000), micros(START + start), micros(end - start));
            let call = self.call(rank, kernel).unwrap_or_default();
            text += &format!(
                r#"{{"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": {pid}, "tid": {pid}, "ts": {launch}, "dur": 5.000}},
{{"ph": "X", "cat": "kernel", "name": "{name}(Args<4096ul>)", "pid": {device}, "tid": {stream}, "ts": {ts}, "dur": {dur}, "args": {{"device": {device}, "stream": {stream}, "grid": [{grid}, 1, 1]{call}}}}},
"#
            );
        }
        text + &format!(
            r#"{{"name": "process_name", "ph": "M", "pid": {pid}, "tid": 0, "args": {{"name": "python3"}}}},
{{"name": "process_labels", "ph": "M", "pid": {pid}, "tid": 0, "args": {{"labels": "CPU"}}}}
],
"baseTimeNanoseconds": {BASE},
"traceName": "trace.json"
}}"#
        )
    }

    /// A job gives each group a stream, whose number serves as its name. Of a pair, the lower rank sends.
    fn call(self, rank: usize, kernel: &Kernel) -> Option<String> {
        let members = self.job.group_on(kernel.stream).filter(|_| self.metadata)?;
        let size = members.len();
        let (collective, input, output) = match kernel.name.split('_').nth(1) {
            Some("AllGather") => ("_allgather_base", ELEMENTS, size * ELEMENTS),
            Some("ReduceScatter") => ("_reduce_scatter_base", size * ELEMENTS, ELEMENTS),
            Some("Broadcast") => ("broadcast", ELEMENTS, ELEMENTS),
            Some("SendRecv") if size > 2 => ("all_to_all", ELEMENTS, ELEMENTS),
            Some("SendRecv") if members.iter().min() == Some(&rank) => ("send", ELEMENTS, ELEMENTS),
            Some("SendRecv") => ("recv", ELEMENTS, ELEMENTS),
            _ => ("allreduce", ELEMENTS, ELEMENTS),
        };
        Some(format!(
            r#", "Collective name": "{collective}", "In msg nelems": {input}, "Out msg nelems": {output}, "dtype": "BFloat16", "Process Group Name": "{}", "Process Group Description": "undefined", "Group size": {size}, "Process Group Ranks": "{members:?}""#,
            kernel.stream
        ))
    }
}

pub fn file(folder: &Path, rank: usize) -> PathBuf {
    folder.join(format!("worker{rank}.pt.trace.json.gz"))
}

pub fn micros(nanos: i64) -> String {
    format!("{}.{:03}", nanos / 1000, nanos % 1000)
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
