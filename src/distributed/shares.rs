//! The first process's part: it deals the files out, and gathers what is kept of them.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::PathBuf;

use super::link::{FIRST, MpiLink};
use super::reader::{ReadingRequest, SeenFile};
use crate::import::OtherReaders;
use crate::text::counted;

/// Dropping it lets the other processes end.
pub struct SharedReading {
    link: MpiLink,
    /// The processes that are yet to deliver, each with the places of its files.
    at_work: RefCell<Vec<(u32, Vec<usize>)>>,
    /// Why a process left a file to this one, for each.
    failures: RefCell<Vec<String>>,
}

impl SharedReading {
    pub(super) fn new(link: MpiLink) -> Self {
        Self { link, at_work: RefCell::default(), failures: RefCell::default() }
    }

    /// What to tell the user, if the work was not shared as it was dealt.
    pub fn shortfall(&self) -> Option<String> {
        let failures = self.failures.borrow();
        let (files, why) = (counted(failures.len(), "file"), failures.first()?);
        Some(format!("the first process also read {files} for the others, since {why}"))
    }
}

impl OtherReaders for SharedReading {
    fn hand_out(&self, format: &str, files: &[PathBuf]) -> Vec<usize> {
        let mut seen = Vec::from_iter(files.iter().map(|path| SeenFile::at(path).ok()));
        let sizes = seen.iter().enumerate().filter_map(|(place, file)| Some((place, file.as_ref()?.bytes)));
        let mut shares = deal(sizes.collect(), self.link.size());
        for (process, places) in (FIRST + 1..).zip(shares.drain(1..)).filter(|(_, places)| !places.is_empty()) {
            let files = places.iter().filter_map(|&place| seen[place].take()).collect();
            self.link.send(process, &ReadingRequest::Read { format: format.to_owned(), files });
            self.at_work.borrow_mut().push((process, places));
        }
        shares.remove(0)
    }

    fn collect(&self) -> Option<Vec<(usize, Vec<u8>)>> {
        let (process, places) = self.at_work.borrow_mut().pop()?;
        self.link.send(process, &ReadingRequest::Deliver);
        self.link.wait_for(process);
        let receive = |place| match self.link.receive::<Option<String>>(process) {
            None => Some((place, self.link.receive_bytes(process))),
            Some(why) => {
                self.failures.borrow_mut().push(why);
                None
            }
        };
        Some(places.into_iter().filter_map(receive).collect())
    }
}

impl Drop for SharedReading {
    fn drop(&mut self) {
        (FIRST + 1..self.link.size()).for_each(|process| self.link.send(process, &ReadingRequest::Stop));
    }
}

/// For each process, the places of its files. The largest goes first, to whoever has the fewest bytes.
fn deal(mut sizes: Vec<(usize, u64)>, processes: u32) -> Vec<Vec<usize>> {
    let mut shares = vec![Vec::new(); processes as usize];
    let mut loads = BinaryHeap::from_iter((0..shares.len()).map(|process| Reverse((0, process))));
    sizes.sort_by_key(|&(_, bytes)| Reverse(bytes));
    for (place, bytes) in sizes {
        let Reverse((load, process)) = &mut *loads.peek_mut().expect("there is a process");
        shares[*process].push(place);
        *load += bytes;
    }
    shares
}

#[cfg(test)]
mod tests {
    #[test]
    fn shares_are_even_by_bytes() {
        let deal = |sizes: &[u64], processes| super::deal(sizes.iter().copied().enumerate().collect(), processes);
        assert_eq!(deal(&[10, 60, 20, 30], 2), [vec![1], vec![3, 2, 0]]);
        assert_eq!(deal(&[5, 5], 3), [vec![0], vec![1], vec![]]);
    }
}
