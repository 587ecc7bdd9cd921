//! Slurm's host lists, such as `tux[08-11,14],head`.

use anyhow::{Context, Result, ensure};

use crate::sets::distinct;

/// More than any cluster has.
const MAX_HOSTS: usize = 1 << 20;
/// No host's name is longer.
const MAX_DIGITS: usize = 255;

/// Slurm knows a host without its domain.
pub fn short_name(host: &str) -> &str {
    host.split('.').next().filter(|short| short.parse::<u8>().is_err()).unwrap_or(host)
}

/// A key that puts node2 before node10.
pub fn order(host: &str) -> Vec<(usize, &[u8])> {
    let parts = host.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    parts.map(|part| (if part[0].is_ascii_digit() { part.len() } else { 0 }, part)).collect()
}

pub fn expand(list: &str) -> Result<Vec<String>> {
    let (mut hosts, mut open, mut rest) = (Vec::new(), vec![String::new()], list);
    loop {
        let (text, after) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
        ensure!(!text.contains(']'), "`{list}` has a ] with no [");
        open.iter_mut().for_each(|host| *host += text);
        if let Some(inside) = after.strip_prefix('[') {
            let (ranges, after) = inside.split_once(']').with_context(|| format!("`{list}` has a [ with no ]"))?;
            let numbers =
                numbers(ranges).with_context(|| format!("`[{ranges}]` is not numbers and ranges such as [1,4-7]"))?;
            ensure!(hosts.len() + open.len() * numbers.len() <= MAX_HOSTS, "`{list}` has over a million hosts");
            open = open.iter().flat_map(|host| numbers.iter().map(move |number| format!("{host}{number}"))).collect();
            rest = after;
        } else {
            hosts.extend(std::mem::replace(&mut open, vec![String::new()]).into_iter().filter(|host| !host.is_empty()));
            let Some(after) = after.strip_prefix(',') else { return Ok(hosts) };
            rest = after;
        }
    }
}

/// Each is as wide as its range's first.
fn numbers(ranges: &str) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (from, to, width) = (first.parse::<usize>().ok()?, last.parse::<usize>().ok()?, first.len());
        to.checked_sub(from).filter(|&more| more <= MAX_HOSTS && numbers.len() <= MAX_HOSTS && width <= MAX_DIGITS)?;
        numbers.extend((from..=to).map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

pub fn compress<'a>(hosts: impl Iterator<Item = &'a str>) -> String {
    let split = |host: &'a str| {
        let (prefix, digits) = host.split_at(host.trim_end_matches(|letter: char| letter.is_ascii_digit()).len());
        (order(prefix), prefix, digits.len(), digits)
    };
    let hosts = distinct(hosts.map(split));
    let lists = hosts.chunk_by(|a, b| a.1 == b.1 && a.2 > 0).map(|same| {
        let follows = |a: &str, b: &str| {
            a.parse().is_ok_and(|number: u64| format!("{:01$}", u128::from(number) + 1, a.len()) == b)
        };
        let ranges = same.chunk_by(|a, b| follows(a.3, b.3)).map(|run| match run {
            [first, .., last] => format!("{}-{}", first.3, last.3),
            _ => run[0].3.to_owned(),
        });
        let (prefix, ranges) = (same[0].1, Vec::from_iter(ranges).join(","));
        if same.len() > 1 { format!("{prefix}[{ranges}]") } else { format!("{prefix}{ranges}") }
    });
    Vec::from_iter(lists).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_and_written_as_slurm_does() {
        for list in ["head,tux[0-3,12,18-20]", "n[08-11]", "n[9-10],x1", "n,n[1,01]", "r2n[1-2],r10n1", ""] {
            let hosts = expand(list).unwrap();
            assert_eq!(compress(hosts.iter().rev().map(String::as_str)), list);
        }
        assert_eq!(expand("r[1-2]n[09-10]-ib").unwrap(), ["r1n09-ib", "r1n10-ib", "r2n09-ib", "r2n10-ib"]);
        assert_eq!(["a.b.c", "10.0.0.1"].map(short_name), ["a", "10.0.0.1"]);
        for wrong in ["n[1", "n1]", "n[]", "n[3-1]", "n[a]", "n[0-99999999999]", "n[0-9999][0-9999]"] {
            assert!(expand(wrong).is_err(), "{wrong}");
        }
        assert!(expand(&format!("n[{}]", "0".repeat(70_000))).is_err());
    }
}
