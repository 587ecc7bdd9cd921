//! Slurm's `topology.conf`. Only the switches that have hosts matter here.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::host_list;
use crate::text::read_text;

/// For each host, a number that it shares with the others on its leaf switch or block.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct LeafSwitches(BTreeMap<String, usize>);

impl LeafSwitches {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&read_text(path)?);
        read().with_context(|| format!("cannot use {} as a topology.conf", path.display()))
    }

    /// A host on several switches counts for the first.
    fn parse(text: &str) -> Result<Self> {
        let (mut switches, mut switch) = (BTreeMap::new(), String::new());
        // The empty line ends a last one that was to go on.
        for (number, line) in (1..).zip(text.lines().chain([""])) {
            let line = line.split('#').next().unwrap_or_default().trim_end();
            switch += line.trim_end_matches('\\');
            if line.ends_with('\\') {
                continue;
            }
            let settings = Vec::from_iter(std::mem::take(&mut switch).split('=').map(str::trim)).join("=");
            // `scontrol show topology` lists the hosts of higher switches too.
            let is_leaf = !settings.to_lowercase().split_whitespace().any(|setting| setting.starts_with("switches="));
            for setting in settings.split_whitespace() {
                let remedy =
                    "write lines such as `SwitchName=s0 Nodes=tux[0-3]`, as `scontrol show topology` prints them";
                let (key, value) =
                    setting.split_once('=').with_context(|| format!("line {number} has `{setting}`; {remedy}"))?;
                if key.eq_ignore_ascii_case("Nodes") {
                    let hosts = host_list::expand(value.trim_matches('"')).with_context(|| format!("line {number}"))?;
                    hosts.into_iter().filter(|_| is_leaf).for_each(|host| _ = switches.entry(host).or_insert(number));
                }
            }
        }
        ensure!(!switches.is_empty(), "no switch in it has Nodes=");
        Ok(Self(switches))
    }

    pub fn of(&self, host: &str) -> Option<usize> {
        self.0.get(host).or_else(|| self.0.get(host_list::short_name(host))).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_leaves_count_however_the_file_is_written() {
        let text = "# racks\r\nSwitchName=top Nodes=n[0-9] Switches=s[0-1]\r\nswitchname=s0 NODES = n[0-1] LinkSpeed=1 # old\r\n\
                    BlockName=b Nodes=n2,\\\nn3\n";
        let switches = LeafSwitches::parse(text).unwrap();
        assert_eq!(
            ["n0", "n1.example.org", "n2", "n3", "n4"].map(|host| switches.of(host)),
            [Some(3), Some(3), Some(5), Some(5), None]
        );
        let switches = LeafSwitches::parse("SwitchName=top\tSwitches=s0\tNodes=n0\nSwitchName=s0 Nodes=n1 \\").unwrap();
        assert_eq!(["n0", "n1"].map(|host| switches.of(host).is_some()), [false, true]);
        for (wrong, why) in
            [("", "no switch"), ("- topology: tree", "line 1 has `-`"), ("\nNodes=n[1", "line 2: `n[1` has")]
        {
            assert!(format!("{:#}", LeafSwitches::parse(wrong).unwrap_err()).contains(why), "{wrong}");
        }
    }
}
