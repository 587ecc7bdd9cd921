//! A `Shape::Plain` job as CSV reports, Inspector logs or dumps, with a file for each rank. Each says how many collectives it wrote.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;

use crate::job::{EPOCH_NS, Job, Kernel, Work};

/// A rank's file has its `head`, a `row` for each kernel, and the `tail`.
fn write(
    job: Job,
    folder: &Path,
    ending: &str,
    head: impl Fn(i64) -> String,
    row: impl Fn(&mut dyn Write, Kernel) -> std::io::Result<()>,
    tail: &str,
) -> Result<i64> {
    std::fs::create_dir(folder)?;
    let mut files = Vec::new();
    for rank in 0..job.ranks() {
        let mut file = BufWriter::new(File::create(folder.join(format!("rank_{rank}{ending}")))?);
        file.write_all(head(rank).as_bytes())?;
        files.push(file);
    }
    let collectives = job.each_kernel(|kernel| Ok(row(&mut files[kernel.rank as usize], kernel)?))?;
    for mut file in files {
        file.write_all(tail.as_bytes())?;
        file.flush()?;
    }
    Ok(collectives)
}

pub fn csv(job: Job, folder: &Path) -> Result<i64> {
    let head = |_| "Start (ns),Duration (ns),CorrId,Device,Ctx,Strm,Name\n".to_owned();
    let row = |out: &mut dyn Write, Kernel { rank, number, work, stream, start, end, .. }| {
        let (name, arguments) = work.name();
        writeln!(out, "{start},{},{number},NVIDIA H100 ({rank}),1,{stream},{name}{arguments}", end - start)
    };
    write(job, folder, ".csv", head, row, "")
}

pub fn inspector(job: Job, folder: &Path) -> Result<i64> {
    let row = |out: &mut dyn Write, Kernel { rank, number, work, group, start, end, .. }| {
        if work == Work::Compute {
            return Ok(());
        }
        let [start, end] = [start, end].map(|time| (EPOCH_NS + time) / 1_000);
        let line = serde_json::json!({
            "header": {"id": "0xabc", "rank": rank, "n_ranks": group.size, "nnodes": 1},
            "metadata": {"inspector_output_format_version": "v4.0", "dump_timestamp_us": end + 300, "hostname": "node", "pid": 700 + rank},
            "coll_perf": {
                "coll": "AllReduce", "coll_sn": number / 2, "coll_msg_size_bytes": 1 << 24, "coll_exec_time_us": end - start,
                "event_trace_ts": {"coll_start_ts": start - 50, "kernel_events": [{"kernel_start_ts": start, "kernel_stop_ts": end}]},
            },
        });
        writeln!(out, "{line}")
    };
    write(job, folder, ".log", |_| String::new(), row, "")
}

pub fn flight(job: Job, folder: &Path) -> Result<i64> {
    let ranks = Vec::from_iter(0..job.ranks());
    let head = |_| {
        format!(
            r#"{{"version": "2.10", "pg_config": {{"0": {{"name": "0", "desc": "default_pg", "ranks": "{ranks:?}"}}}}, "entries": ["#
        )
    };
    let row = |out: &mut dyn Write, Kernel { number, work, start, end, .. }| {
        if work == Work::Compute {
            return Ok(());
        }
        let entry = serde_json::json!({
            "process_group": ["0", "default_pg"], "pg_id": 0, "collective_seq_id": number / 2, "p2p_seq_id": 0,
            "profiling_name": "nccl:all_reduce", "input_sizes": [[1 << 22]], "output_sizes": [[1 << 22]], "input_dtypes": ["Float"],
            "state": "completed", "retired": true, "timeout_ms": 600_000, "duration_ms": (end - start) as f64 / 1e6,
            "time_discovered_started_ns": EPOCH_NS + start, "time_discovered_completed_ns": EPOCH_NS + end,
            "frames": [{"name": "all_reduce", "filename": "torch/distributed/distributed_c10d.py", "line": 2806}],
        });
        write!(out, "{}{entry}", if number > 2 { ", " } else { "" })
    };
    write(job, folder, ".json", head, row, "]}")
}
