//! Traces that are cut short, or changed with their checksums made right again.

use integer_encoding::{VarInt, VarIntReader};

use crate::support::Job;

const CASES: u64 = 60;
const STRUCTURE: u8 = 9;
const CALLS: u8 = 10;

/// Each block's kind and body.
fn blocks(mut rest: &[u8]) -> Vec<(u8, Vec<u8>)> {
    Vec::from_iter(std::iter::from_fn(|| {
        let (&kind, length) = (rest.split_off_first()?, rest.read_varint::<usize>().unwrap());
        Some((kind, rest.split_off(..length + 4).unwrap()[..length].to_vec()))
    }))
}

fn framed(kind: u8, body: &[u8]) -> Vec<u8> {
    let block = [&[kind][..], &body.len().encode_var_vec(), body].concat();
    [&block[..], &crc32fast::hash(&block).to_le_bytes()].concat()
}

/// The same, stored without compression and with some bytes changed. In JSON those are digits, so that it still parses.
fn mutated(packed: &[u8], is_json: bool, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut data = if packed[0] == 0 { packed[1..].to_vec() } else { zstd::decode_all(&packed[1..]).unwrap() };
    for _ in 0..random.usize(usize::from(is_json)..3) {
        let places = Vec::from_iter((0..data.len()).filter(|&place| !is_json || data[place].is_ascii_digit()));
        let place = places[random.usize(..places.len())];
        let new = if is_json { random.u8(b'0'..=b'9') } else { random.u8(..) };
        let longer = if is_json { vec![b'9'; random.usize(..19)] } else { vec![0xff; random.usize(..9)] };
        data.splice(place..=place, longer.into_iter().filter(|_| place % 4 == 0).chain([new]));
    }
    [&[0], &data[..]].concat()
}

fn mutated_calls(mut body: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut new = [(); 2].map(|()| body.read_varint::<u64>().unwrap().encode_var_vec()).concat();
    while let Ok(length) = body.read_varint::<usize>() {
        let column = mutated(body.split_off(..length).unwrap(), false, random);
        new.extend(column.len().encode_var_vec().into_iter().chain(column));
    }
    new
}

#[test]
fn no_damage_makes_a_command_panic_or_hang() {
    let job = Job::in_c("");
    job.record(4, "-- ./program everything 6").succeeded();
    let path = job.scratch.path("run/rank-0.trace");
    let (whole, mut codes) = (std::fs::read(&path).unwrap(), [0; 2]);
    for seed in 0..std::env::var("PROPTEST_CASES").map_or(CASES, |cases| cases.parse().unwrap()) {
        let (mut random, mut file) = (fastrand::Rng::with_seed(seed), whole[..12].to_vec());
        for (kind, body) in blocks(&whole[12..]) {
            file.extend(match (kind, seed % 3) {
                (STRUCTURE, 1) => framed(kind, &mutated(&body, true, &mut random)),
                (CALLS, 2) => framed(kind, &mutated_calls(&body, &mut random)),
                _ => framed(kind, &body),
            });
        }
        file.truncate(if seed % 3 == 0 { random.usize(..file.len()) } else { file.len() });
        std::fs::write(&path, file).unwrap();
        for command in ["analyze run", "info run"] {
            let finished = job.skewbench(command);
            let is_refused = finished.code == Some(1) && finished.stderr.contains("rank-0.trace");
            assert!(finished.code == Some(0) || is_refused, "seed {seed}: {finished:?}");
            codes[usize::from(is_refused)] += 1;
        }
    }
    assert!(codes.iter().all(|&count| count > 0), "{codes:?}");
}
