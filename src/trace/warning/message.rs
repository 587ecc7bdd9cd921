//! Each warning in words, with its remedy.

use std::fmt;
use std::path::PathBuf;

use super::Warning;
use crate::text::{counted, printable, rank_list, some_of};
use crate::units::{Bytes, Rank};

const HOW_TO_RECORD: &str = "To record groups, profile NCCL 2.25.1 or later with `nsys profile --trace=cuda,nvtx` and \
    export with `--include-json true`, or use a recent PyTorch profiler";

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths = |files: &[PathBuf]| some_of(files.iter().map(|file| file.display()));
        let list = |ranks: &[Rank]| rank_list(ranks.iter().copied());
        match self {
            Self::SkippedFiles(files) => write!(f, "skipped {}: not a trace or profile", paths(files)),
            Self::Unreadable(files) => write!(f, "skipped {}: cut short or damaged within the header; copy it again", paths(files)),
            Self::EmptyFiles(files) => write!(f, "skipped {}: empty, so its ranks are missing. Copy or export it again", paths(files)),
            Self::Repeated { message, .. } => f.write_str(message),
            Self::OneRank => f.write_str("this job has one rank, so nothing is sent. Start it with a launcher, such as `mpirun -n 8`"),
            Self::NoCommunication(files) => write!(f, "skipped {}: no communication was captured", paths(files)),
            Self::MissingTable { file, table, effect } => write!(f, "{} has no {table} table, so {effect}", file.display()),
            Self::MpiCalls => f.write_str(
                "there is no NCCL kernel, so MPI calls were read. A rank counts as waiting while any of its threads is in a call and its GPU, if traced, is idle, and a non-blocking call as lasting until its wait returns",
            ),
            Self::Incomplete { ranks, why } => write!(f, "the record of {} is incomplete ({why}); what is whole was used", list(ranks)),
            Self::DamagedEvents { file, count, first } => write!(
                f,
                "skipped {} of {}, from {first}; a kernel among them is in no figure",
                counted(*count, "damaged event"),
                file.display()
            ),
            Self::RanksAssumed { why, given } => write!(f, "{why}: {given}"),
            Self::NoBaseTime { files, borrowed: true } => {
                write!(f, "no baseTimeNanoseconds in {}, so that of the other files is used", paths(files))
            }
            Self::NoBaseTime { files, borrowed: false } => write!(
                f,
                "no baseTimeNanoseconds in {}, so times there do not compare with other files' until clocks are aligned",
                paths(files)
            ),
            Self::SharedHostName(name) => write!(
                f,
                "device numbers repeat on the host named {}, so that name may be several hosts' and is not used",
                printable(name)
            ),
            Self::SeveralCaptures { used, left_out } => write!(
                f,
                "the files are of {} captures, which are never mixed. This report is of {used}, and leaves out {}. Give the files of one capture",
                left_out.len() + 1,
                some_of(left_out)
            ),
            Self::MaybeSeveralCaptures { ranks, apart } => write!(
                f,
                "by their clocks, {} ran {apart} or more from the first rank, and no collective shows that they ran with it. The files may be of different captures, so no rank is named. Give the files of one, from hosts whose clocks are set",
                list(ranks)
            ),
            Self::UnopenedArchives(files) => write!(f, "skipped {}: an archive beside other inputs is not opened. Name it to have it read", paths(files)),
            Self::GraphsHideKernels(files) => write!(
                f,
                "CUDA graphs were recorded as a whole in {}, which hides their kernels, collectives included. Capture with `nsys profile --cuda-graph-trace=node`",
                paths(files)
            ),
            Self::UnknownWaits(names) => write!(
                f,
                "taken for communication, since ranks end it together and it is shortest on the one that came last: {}. To confirm or deny that, list it in a file for --kernels",
                some_of(names)
            ),
            Self::ClockStepped { ranks, by, at } => write!(
                f,
                "the clock of {} was set {} by {}, about {at} into the record. Later times were corrected, and those around the jump are no evidence. Have the host slew its clock during a job",
                list(ranks),
                if by.0 < 0 { "back" } else { "forward" },
                by.abs()
            ),
            Self::MissingRanks { ranks, world_size, or_more } => write!(
                f,
                "missing {} of {world_size}{}: skew is a lower bound, and a missing rank cannot be named. Give every rank's file",
                list(ranks),
                if *or_more { " or more" } else { "" }
            ),
            Self::MissingPartners(ranks) => write!(
                f,
                "some communication of {} is with ranks that have no file here, so skew is a lower bound and the job's cost cannot be replayed. Give every rank's file",
                list(ranks)
            ),
            Self::Simulated => f.write_str("this run was simulated, not measured"),
            Self::Oversubscribed { host, ranks, cores } => write!(
                f,
                "{ranks} ranks share {} on {host}, so timings mean little: skew and bandwidth mostly show ranks waiting for a core. For real figures give each rank a core",
                counted(*cores, "core")
            ),
            Self::SharedGpu { host, ranks } => write!(
                f,
                "{ranks} ranks share one GPU on {host}, so timings mean little: they take turns on it. For real figures give each rank a GPU"
            ),
            Self::NoGpuTelemetry { host, why } => write!(f, "GPU clocks and throttle reasons are not recorded on {host}: {why}"),
            Self::NoOverlap { requested: true } => f.write_str("communication does not overlap compute, as --no-overlap asked"),
            Self::NoOverlap { requested: false } => f.write_str(
                "this MPI did not grant MPI_THREAD_MULTIPLE, so communication does not overlap compute and iterations are too long. Use an MPI built with thread support",
            ),
            Self::SerialLibrary => f.write_str(
                "this backend's library does not promise to work from several threads, so communication does not overlap compute and iterations are too long. Compare them only with runs that have --no-overlap",
            ),
            Self::Rebalanced => f.write_str(
                "samples were moved between ranks during this run. The summary's compute is that of an even share, so its exposed time includes the samples that ranks took over, and a straggler's cost is only what the move left of it",
            ),
            Self::SentInPieces { message, piece } => write!(
                f,
                "messages of up to {} are sent in pieces of {}, and recorded whole. --buffer-mb sets the size",
                Bytes(*message),
                Bytes(*piece)
            ),
            Self::UnlikeRealJobs(why) => write!(f, "no real job sends this traffic: {why}"),
            Self::GroupsInferred => write!(f, "groups were inferred from timing, as the profile does not record them. {HOW_TO_RECORD}"),
            Self::GlooGroupsInferred => f.write_str("Gloo does not record an operation's process group, so each thread's was told from timing and sizes"),
            Self::GlooPeersUnknown(ranks) => write!(
                f,
                "the Gloo sends and receives of {} name no peer, so pairs were told from timing where that could be done. Profile with record_shapes=True",
                list(ranks)
            ),
            Self::GroupsUndecided { ranks, any_recorded } => write!(
                f,
                "some communication of {} could not be placed in a group: its ends are too far apart to tell its partners, or their records are missing. Groups may be partial, and the job's cost cannot be replayed. {}",
                list(ranks),
                if *any_recorded { "Check that every rank's file is here and whole" } else { HOW_TO_RECORD }
            ),
            Self::GroupsNested(ranks) => write!(
                f,
                "the inferred group of {} holds a smaller one, so it could also be several groups that end together. Its count and skew would then be those of all at once",
                list(ranks)
            ),
            Self::Disconnected { islands } => write!(
                f,
                "the ranks form {islands} sets that no matched collective connects, so those are not compared, and a group may be only a part of a real one. Check that the files are of one job. {HOW_TO_RECORD}"
            ),
            Self::ClocksUnaligned { ranks, error } => write!(
                f,
                "too few matched collectives tie the clock of {} to the first rank's; it can be trusted to within {error}, and smaller skew means nothing. Capture more iterations, or record the groups if some were not found",
                list(ranks)
            ),
            Self::ClocksRough { error } => write!(
                f,
                "members of a collective do not end together across hosts, so clocks are known only to within {error}, and smaller skew between hosts means nothing"
            ),
            Self::UnreadableMeters(which) => write!(f, "some energy meters could not be read: {which}"),
            Self::PartlyMetered(what) => write!(f, "the joules are those of only a part of the job, as not all of {what} is measured. Give every host the same readable meters, and keep all traces"),
            Self::EnergyNotSummed => f.write_str("the run was stopped before its joules were added up, so the summary has none. Try `skewbench energy` on its folder"),
            Self::FewTicks { measured, tick } => write!(f, "the measured iterations last {measured} and a meter ticks every {tick}, so their joules are rough. Run for longer, as with --min-time 10"),
            Self::Together(name) => write!(f, "the data cannot tell apart the kinds in {name}, so they are reported together. Run with a longer --energy-calibration on quiet hosts"),
            Self::PoorFit { residual, unexplained } => write!(
                f,
                "the powers fit the meters poorly: they miss an interval by {:.0}% and the total by {:.0}%, so trust only the measured joules. Check for other work on the hosts, and try --no-overlap",
                100.0 * residual,
                100.0 * unexplained.abs()
            ),
            Self::Unmatched { events, of } => write!(f, "{events} of {of} communication events could not be matched across ranks and are in no figure"),
            Self::TooLittleEvidence(text) | Self::TimeLost(text) | Self::SmallLoss(text) | Self::LastArrivals(text) => f.write_str(text),
            Self::SingleStall { rank, length, step } => write!(
                f,
                "rank {rank} stalled for {length} in all{}. That is too seldom, or too like other ranks, for a verdict. If it alone goes on stalling, a longer capture will name it",
                step.map_or(String::new(), |step| format!(", most in step {step}"))
            ),
            Self::StartUp { rank, length } => write!(f, "rank {rank} lost {length} in the first steps only, as in warm-up or compilation. That is in no verdict"),
            Self::MoreWork(ranks) => write!(
                f,
                "the own work of {} takes longer because there is more of it: larger grids or inputs, further kernels, or more data through all-to-alls. That is no slow device, and a longer capture would show the same. Look at how work is shared out",
                list(ranks)
            ),
            Self::UnrecordedWaits(ranks) => write!(
                f,
                "while a straggler works, {} idle outside any recorded communication, as in a barrier on the host. That is not held against them, and the job's cost cannot be replayed",
                list(ranks)
            ),
            Self::UnequalCounts(files) => write!(f, "unequal counts: {} has kernels whose partners are missing, and a window that holds one is too long. Capture the same iterations everywhere", paths(files)),
            Self::DifferentWorkloads(what) => write!(f, "the runs are of different workloads, so a change need not be the cluster's: they differ in {what}"),
            Self::NoSizes(file) => write!(f, "{} records no message sizes (a CSV would in a `Size(bytes)` column), so circuits have none", file.display()),
            Self::LayoutMismatch(how) => f.write_str(how),
            Self::NodeOrder { traffic, node, partner, expected } => write!(
                f,
                "the nodes seem out of order, which makes the windows wrong: the {traffic} kernels of {node} end in step with those of {partner}, not {expected}. Give the first stage's two nodes and then their pipeline partners in the same order, or use --method measured"
            ),
            Self::SingleIteration => f.write_str("one iteration alone lacks the windows between iterations, so a switch would cost more than it seems to. Use two or more"),
            Self::WaitsForMissing { group, missing, factor } => write!(
                f,
                "collectives of {} take {factor:.2} times as long as those of like groups. Suspect {}, whose time is not on record: a late member and a slow link look alike without it",
                list(group),
                if missing.is_empty() { "a missing member".to_owned() } else { list(missing) }
            ),
            Self::Unfinished(run) => write!(f, "run {run} did not finish; what it measured was used"),
            Self::DifferentHostCounts([a, b]) => write!(f, "A ran on {} and B on {b}, so other traffic crosses the network. For `simulate`, give --ranks-per-node", counted(*a, "host")),
            Self::MostRanksSlow => f.write_str("most ranks are slower than a few fast ones; check that those few have the same work to do. The majority is never named"),
        }
    }
}
