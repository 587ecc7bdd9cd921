//! A `torch.distributed` process group, as one rank recorded it.

use super::event::RawCall;
use super::number::integer;
use crate::import::profile::json::{self, text};
use crate::import::profile::limits::MAX_RANKS;
use crate::units::Rank;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct ProcessGroup {
    pub name: String,
    description: Option<String>,
    pub size: Option<u32>,
    /// Such as `[0, 8, ..., 504]`.
    ranks: String,
}

impl ProcessGroup {
    pub fn of_call(call: &RawCall) -> Option<Self> {
        Some(Self {
            name: text(call.group_name)?,
            description: text(call.group_description),
            size: integer(call.group_size),
            ranks: text(call.group_ranks).unwrap_or_default(),
        })
    }

    /// An entry of `pg_config`.
    pub fn parse(entry: &[u8]) -> Option<Self> {
        let [group_name, group_description, group_size, group_ranks] =
            json::members(entry, ["pg_name", "pg_desc", "pg_size", "ranks"]).ok()?;
        Self::of_call(&RawCall { group_name, group_description, group_size, group_ranks, ..RawCall::default() })
    }

    /// Ascending. PyTorch shortens a long list, and lists nothing for a kernel unless the ranks are evenly spaced.
    pub fn members(&self) -> Option<Vec<Rank>> {
        let list = self.ranks.trim().strip_prefix('[')?.strip_suffix(']')?;
        let mut ranks = match list.split_once("...") {
            None => numbers(list)?,
            Some((head, tail)) => {
                let (head, tail) = (numbers(head)?, numbers(tail)?);
                let &[first, second, ..] = &head[..] else { return None };
                let stride = second.checked_sub(first).filter(|&stride| stride > 0)?;
                let last = self.size?.checked_sub(1)?.checked_mul(stride)?.checked_add(first);
                let last = last.filter(|&last| last < MAX_RANKS)?;
                let all: Vec<u32> = (first..=last).step_by(stride as usize).collect();
                (all.starts_with(&head) && all.ends_with(&tail)).then_some(all)?
            }
        };
        ranks.sort_unstable();
        ranks.dedup();
        let is_whole = !ranks.is_empty() && self.size.is_none_or(|size| size as usize == ranks.len());
        is_whole.then(|| ranks.into_iter().map(Rank).collect())
    }

    pub fn label(&self) -> Option<String> {
        let description = self.description.as_deref().filter(|&word| !matches!(word, "undefined" | "default_pg"))?;
        Some(description.strip_prefix("mesh_").unwrap_or(description).to_owned())
    }
}

fn numbers(list: &str) -> Option<Vec<u32>> {
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.map(|item| item.parse().ok().filter(|&rank| rank < MAX_RANKS)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_list_is_filled_in_only_if_it_adds_up() {
        let members = |ranks: &str, size| {
            let group = ProcessGroup { ranks: ranks.to_owned(), size, ..ProcessGroup::default() };
            group.members().map(|ranks| Vec::from_iter(ranks.iter().map(|rank| rank.0)))
        };
        assert_eq!(members("[3, 11, 19, ..., 43]", Some(6)), Some(vec![3, 11, 19, 27, 35, 43]));
        assert_eq!(members("[0, 2, ...]", Some(4)), Some(vec![0, 2, 4, 6]));
        assert_eq!(members("[\n 5,\n 1\n]", None), Some(vec![1, 5]));
        for (ranks, size) in [
            ("[]", Some(3)),
            ("[0, 1]", Some(3)),
            ("[0, 1, 3, ..., 9]", Some(10)),
            ("[0, 2, ..., 9]", Some(5)),
            ("[0, 2, ..., 8]", Some(4)),
            ("[0, 1, ...]", Some(u32::MAX)),
        ] {
            assert_eq!(members(ranks, size), None, "{ranks}");
        }
    }
}
