//! A proxy, as `plan` and `simulate` name it.

use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::replay::REPLAY;
use crate::workload::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyName {
    Mode(Mode),
    Replay,
}

impl ProxyName {
    pub fn name(self) -> &'static str {
        if let Self::Mode(mode) = self { mode.name() } else { REPLAY }
    }
}

impl ValueEnum for ProxyName {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<ProxyName>> = LazyLock::new(|| {
            Mode::value_variants().iter().copied().map(ProxyName::Mode).chain([ProxyName::Replay]).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        if let Self::Mode(mode) = self { mode.to_possible_value() } else { Some(REPLAY.into()) }
    }
}
