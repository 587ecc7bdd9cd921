//! Chooses a mesh for a number of ranks, or explains why the degrees asked for make none.

use super::mesh::{Mesh, TrafficPattern};
use super::mode::{Axis, Mode};
use super::model::Model;
use crate::text::counted;

/// Tensor parallelism stays within a node, so it is never wider by default.
const MAX_DEFAULT_TP: u32 = 8;

/// What the flags fix.
#[derive(Clone, Copy)]
pub struct MeshRequest<'a> {
    pub mode: Mode,
    pub pattern: TrafficPattern,
    pub model: &'a Model,
    /// Pieces of the model on each stage that must each have a layer.
    pub chunks: u32,
    /// Whether all ranks share one copy, unless `shard` says otherwise.
    pub shards_all: bool,
    /// What an EP that is not given must be a multiple of.
    pub nodes: u64,
    pub cp: Option<u32>,
    pub etp: Option<u32>,
    pub pp: Option<u32>,
    pub tp: Option<u32>,
    pub ep: Option<u32>,
    pub shard: Option<u32>,
}

/// In no order.
pub fn divisors(n: u32) -> impl Iterator<Item = u32> {
    (1..=n.isqrt())
        .filter(move |&d| n.is_multiple_of(d))
        .flat_map(move |d| [Some(d), (d * d != n).then_some(n / d)])
        .flatten()
}

impl MeshRequest<'_> {
    /// Each flag, what it was given, and what `mesh` has.
    fn degrees(&self, mesh: &Mesh) -> [(&'static str, Option<u32>, u32); 6] {
        [
            ("pp", self.pp, mesh.pp),
            ("tp", self.tp, mesh.tp),
            ("cp", self.cp, mesh.cp),
            ("ep", self.ep, mesh.ep),
            ("etp", self.etp, mesh.etp),
            ("shard", self.shard, mesh.shard),
        ]
    }

    fn has_layers_for(&self, pp: u32) -> bool {
        u64::from(pp) * u64::from(self.chunks) <= self.model.layers.into()
    }

    fn has_experts_for(&self, ep: u32) -> bool {
        self.model.experts.is_multiple_of(ep.into())
    }

    /// Every mesh of this mode that the model fits on `ranks`.
    fn meshes(&self, ranks: u32) -> Vec<Mesh> {
        let degrees = |is_open: bool, most: u32| divisors(if is_open { most } else { 1 });
        let (mut meshes, Self { mode, pattern, .. }) = (Vec::new(), *self);
        let is_split = mode.has(Axis::Tensor) || (mode.has(Axis::Expert) && self.tp.is_some());
        for pp in degrees(mode.has(Axis::Pipeline), ranks).filter(|&pp| self.has_layers_for(pp)) {
            for tp in degrees(is_split, ranks / pp) {
                for cp in degrees(self.cp.is_some(), ranks / pp / tp) {
                    let dense = Mesh { dp: ranks / pp / tp / cp, pp, tp, ep: 1, cp, etp: tp, shard: 1, pattern };
                    meshes.extend(self.with_experts(dense).into_iter().flat_map(|mesh| self.with_shards(mesh)));
                }
            }
        }
        meshes
    }

    fn with_experts(&self, dense: Mesh) -> Vec<Mesh> {
        if !self.mode.has(Axis::Expert) {
            return vec![dense];
        }
        let (stage, is_carved) = (dense.dp * dense.cp * dense.tp, self.pattern == TrafficPattern::Framework);
        let slices = divisors(stage).filter(|&etp| self.etp.is_some() || etp == dense.tp);
        let grids = slices.flat_map(|etp| divisors(stage / etp).map(move |ep| (etp, ep)));
        let grids = grids.filter(|&(_, ep)| self.has_experts_for(ep));
        grids.map(|(etp, ep)| Mesh { etp, ep, dp: dense.dp / if is_carved { 1 } else { ep }, ..dense }).collect()
    }

    fn with_shards(&self, mesh: Mesh) -> Vec<Mesh> {
        let holds_experts = |&shard: &u32| shard == 1 || (shard * mesh.tp).is_multiple_of(mesh.etp * mesh.ep);
        let shards = match self.shard {
            Some(_) => divisors(mesh.dp * mesh.cp).filter(holds_experts).collect(),
            None => vec![if self.shards_all { mesh.dp * mesh.cp } else { 1 }],
        };
        shards.into_iter().map(|shard| Mesh { shard, ..mesh }).collect()
    }

    /// Zero if `mesh` has every degree that was given.
    fn distance(&self, mesh: &Mesh) -> f64 {
        let apart = |(_, given, has): (_, Option<u32>, u32)| Some((f64::from(given?) / f64::from(has)).ln().abs());
        self.degrees(mesh).into_iter().filter_map(apart).sum()
    }

    /// The meshes nearest to the flags first. Among equals, one that uses each of the mode's kinds
    /// of parallelism, and as little of each as it can.
    fn ranked(&self, ranks: u32) -> Vec<Mesh> {
        let mut meshes = self.meshes(ranks);
        meshes.sort_by_key(|mesh| {
            let odd_tp = mesh.tp > MAX_DEFAULT_TP || !self.model.splits_heads(mesh.tp);
            let has_nodes = u64::from(mesh.ep).is_multiple_of(self.nodes);
            let width = if self.mode.has(Axis::Expert) { mesh.ep } else { mesh.tp };
            (!has_nodes, odd_tp && self.tp != Some(mesh.tp), width == 1, mesh.pp == 1, width, mesh.pp, mesh.shard)
        });
        meshes.sort_by(|a, b| self.distance(a).total_cmp(&self.distance(b)));
        meshes
    }

    /// The error says what is wrong with the factors, and gives the nearest layouts that fit.
    pub fn mesh(&self, ranks: u32) -> Result<Mesh, String> {
        let mut ranked = self.ranked(ranks);
        if let Some(mesh) = ranked.first().filter(|mesh| self.distance(mesh) == 0.0) {
            return Ok(*mesh);
        }
        let mut seen = std::collections::HashSet::new();
        ranked.retain(|mesh| seen.insert(self.flags(mesh)));
        let nearest: Vec<String> =
            ranked.iter().take(3).map(|mesh| format!("`{}` ({mesh})", self.flags(mesh))).collect();
        let others = if nearest.is_empty() {
            "Lower --chunks".to_owned()
        } else {
            format!("The nearest layouts that fit {}: {}", counted(ranks, "rank"), nearest.join(", "))
        };
        Err(format!("{}. {others}", self.fault(ranks)))
    }

    /// The flags that were given, with the degrees of `mesh`.
    fn flags(&self, mesh: &Mesh) -> String {
        let given = self.degrees(mesh).into_iter().filter(|(_, given, _)| given.is_some());
        given.map(|(flag, _, has)| format!("--{flag} {has}")).collect::<Vec<_>>().join(" ")
    }

    fn fault(&self, ranks: u32) -> String {
        let [pp, tp, ep, shard] = [self.pp, self.tp, self.ep, self.shard].map(|given| given.unwrap_or(1));
        let etp = self.etp.or(self.tp).filter(|&etp| etp > 1 && self.mode.has(Axis::Expert));
        let Model { name, layers, experts, .. } = self.model;
        if !self.has_layers_for(pp) {
            let chunks = if self.chunks > 1 { format!(" x {} chunks", self.chunks) } else { String::new() };
            return format!("{name} has {}, too few for PP {pp}{chunks}", counted(*layers, "layer"));
        }
        if !self.has_experts_for(ep) {
            return format!("EP {ep} does not divide the {} of {name}", counted(*experts, "expert"));
        }
        let once = u64::from(ep) * u64::from(etp.unwrap_or(1));
        if shard > 1 && !(u64::from(shard) * u64::from(tp)).is_multiple_of(once) {
            let [times_tp, times_etp] = [("TP", Some(tp).filter(|&tp| tp > 1)), ("ETP", etp)]
                .map(|(name, degree)| degree.map_or(String::new(), |degree| format!(" x {name} {degree}")));
            return format!(
                "--shard {shard}{times_tp} is no multiple of EP {ep}{times_etp}, whose ranks already share the experts"
            );
        }
        // Each of these must divide the ranks.
        let grids = [
            [("PP", self.pp), ("TP", self.tp), ("CP", self.cp)],
            [("PP", self.pp), ("ETP", etp), ("EP", self.ep)],
            [("PP", self.pp), ("TP", self.tp), ("shard", self.shard.filter(|&shard| shard > 1))],
        ];
        let grids =
            grids.map(|grid| Vec::from_iter(grid.into_iter().filter_map(|(name, degree)| Some((name, degree?)))));
        let product = |grid: &[(&str, u32)]| grid.iter().map(|&(_, degree)| u128::from(degree)).product::<u128>();
        let misfit = grids.iter().max_by_key(|grid| (u128::from(ranks) % product(grid) > 0, product(grid), grid.len()));
        let misfit = misfit.expect("there are three");
        let (product, factors) =
            (product(misfit), Vec::from_iter(misfit.iter().map(|(name, n)| format!("{name} {n}"))));
        let below = u128::from(ranks) / product * product;
        let counts = if below == 0 { product.to_string() } else { format!("{below} or {}", below + product) };
        let equals = if factors.len() > 1 { format!(" = {product}") } else { String::new() };
        format!(
            "{}{equals} does not divide {}; it would fit {counts} ranks",
            factors.join(" x "),
            counted(ranks, "rank")
        )
    }
}
