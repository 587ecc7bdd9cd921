//! The baselines of the proxies: ten all-reduces with nothing around them. This runs under mpirun.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::traits::{Communicator, CommunicatorCollectives};

use crate::measure::median;

pub const COMMAND: &str = "--all-reduce";
const BUCKETS: usize = 10;
const WARM_UP: usize = 2;
const PAGE: usize = 4096;

/// As the proxies' arenas are. Left to the allocator, alignment changes an all-reduce's time by a fifth.
fn on_a_page(buffer: &mut [f32], bytes: usize) -> &mut [f32] {
    let start = buffer.as_ptr().align_offset(PAGE);
    &mut buffer[start..][..bytes / 4]
}

/// Takes the bytes of a bucket, the iterations, the milliseconds of forward and backward compute, and
/// how many threads MPI is to expect.
/// Prints the median milliseconds beyond that compute.
pub fn run(words: &[String]) -> Result<()> {
    let numbers = words.iter().map(|word| word.parse()).collect::<Result<Vec<usize>, _>>()?;
    let &[bytes, iterations, forward, backward, threads] = &numbers[..] else {
        anyhow::bail!("{COMMAND} takes five numbers")
    };
    let threading = if threads == 1 { Threading::Single } else { Threading::Multiple };
    let (universe, _) = mpi::initialize_with_threading(threading).context("MPI did not start")?;
    let world = universe.world();
    let [mut sent, mut received] = [(); 2].map(|()| vec![vec![0.5f32; (bytes + PAGE) / 4]; BUCKETS]);
    let [sent, mut received] = [&mut sent, &mut received]
        .map(|buffers| Vec::from_iter(buffers.iter_mut().map(|buffer| on_a_page(buffer, bytes))));
    let sleep = |millis: usize| std::thread::sleep(Duration::from_millis(millis as u64));
    let mut times = Vec::new();
    for _ in 0..WARM_UP + iterations {
        world.barrier();
        let (began, buckets) = (Instant::now(), sent.iter().zip(&mut received));
        if backward == 0 {
            buckets
                .for_each(|(send, receive)| world.all_reduce_into(&send[..], &mut receive[..], SystemOperation::sum()));
        } else {
            // The usual way to overlap: start each all-reduce, and sleep. It makes no progress meanwhile.
            sleep(forward);
            mpi::request::scope(|scope| {
                let mut requests = Vec::new();
                for (send, receive) in buckets {
                    sleep(backward / BUCKETS);
                    requests.push(world.immediate_all_reduce_into(
                        scope,
                        &send[..],
                        &mut receive[..],
                        SystemOperation::sum(),
                    ));
                }
                requests.into_iter().for_each(|request| request.wait_without_status());
            });
        }
        // The slowest rank's time, as the proxies report it.
        let (own, mut slowest) = (began.elapsed().as_secs_f64() * 1e3, 0.0);
        world.all_reduce_into(&own, &mut slowest, SystemOperation::max());
        times.push(slowest - (forward + backward) as f64);
    }
    if world.rank() == 0 {
        println!("{}", median(times.split_off(WARM_UP)));
    }
    Ok(())
}
