//! One rank's part of a pipeline, which may be all of it.

use anyhow::Result;

use crate::program::{Comm, Program, Traffic};
use crate::units::{GroupRank, Nanos, Rank};
use crate::workload::cost::Pass;
use crate::workload::gradients::{self, GradientSync};
use crate::workload::layer::LayerAxes;
use crate::workload::partition::Partition;
use crate::workload::schedule::Task;
use crate::workload::spec::Workload;
use crate::workload::tensors::ModelUnit;
use crate::workload::writer::PassWriter;

/// How long a `Pass` through a layer takes with its own communication, for each of the model's kinds of MLP.
pub type LayerTimes = [[Nanos; 4]; 2];

/// The whole model's forward pass, in the time of a timetable.
const FORWARD_TICKS: f64 = 1e9;

pub struct Stage<'a> {
    pub job: &'a Workload,
    pub index: u32,
    pub writer: PassWriter,
    pub gradients: Box<dyn GradientSync + 'a>,
    /// Where given, a layer is written as compute of that length.
    pub layer_times: Option<LayerTimes>,
    pub rank: Rank,
    pub partition: &'a Partition,
    axes: LayerAxes<'a>,
}

impl<'a> Stage<'a> {
    pub fn new(job: &'a Workload, partition: &'a Partition, rank: Rank, iteration: u64) -> Self {
        Self {
            job,
            index: job.mesh.stage(rank),
            writer: PassWriter::new(job, partition.blocks.flops()),
            gradients: gradients::of(job, partition, rank),
            layer_times: None,
            rank,
            partition,
            axes: LayerAxes::new(job, &partition.blocks, rank, iteration),
        }
    }

    /// For each stage, chunk and `Pass`, its arithmetic as a whole number above zero.
    pub fn ticks(&self) -> Vec<Vec<[u64; 4]>> {
        let (blocks, all) = (&self.partition.blocks, self.partition.blocks.flops());
        let of_chunk = |units: &Vec<_>| {
            let sum = |flops: &dyn Fn(_) -> f64| {
                (units.iter().map(|&unit| flops(unit)).sum::<f64>() / all * FORWARD_TICKS).round() as u64
            };
            let forward = sum(&|unit| blocks.flops_of(unit)) + 1;
            let [scores, redone] = [0, 1].map(|part| sum(&|unit| self.axes.scores_and_redone(unit)[part]));
            [forward, 2 * forward + redone, forward + scores + redone, forward - scores]
        };
        self.partition.units.iter().map(|chunks| chunks.iter().map(of_chunk).collect()).collect()
    }

    /// `time_of` is given each kind of pass through each kind of layer, as a program of its own.
    pub fn time_layers(&mut self, time_of: impl Fn(Program) -> Result<Nanos>) -> Result<LayerTimes> {
        let (blocks, mut times) = (&self.partition.blocks, LayerTimes::default());
        for (kind, of_kind) in times.iter_mut().enumerate() {
            let Some(layer) = blocks.mlp_of_layer.iter().position(|&own| own == kind) else { continue };
            for pass in [Pass::Forward, Pass::Backward, Pass::Inputs, Pass::Weights] {
                let mut writer = PassWriter::new(self.job, blocks.flops());
                self.axes.pass_through(&mut writer, pass, ModelUnit::Layer(layer as u32));
                of_kind[pass as usize] = time_of(writer.finish())?;
            }
        }
        Ok(times)
    }

    /// A microbatch's activations or their gradients, to or from the stage `peer`.
    pub fn exchange(&self, peer: u32, send: bool, recv: bool) -> Comm {
        let (group, elements) = (self.job.mesh.pp_group(self.rank), self.axes.boundary_elements());
        let [send, recv] = [send, recv].map(|wanted| if wanted { elements } else { 0 });
        let traffic = Traffic::Exchange { peer: group.member(GroupRank(peer)), send, recv };
        Comm { group, dtype: self.job.dtype, traffic }
    }

    /// One task, or two of which each computes while the other communicates.
    pub fn run(&mut self, tasks: &[Task]) {
        let &[first, second] = tasks else { return self.pass_through(tasks[0], self.layer_times) };
        let mut fork = self.writer.program().fork();
        self.pass_through(first, None);
        self.writer.program().begin_second_branch(&mut fork);
        self.pass_through(second, None);
        self.writer.program().join(fork);
    }

    fn pass_through(&mut self, task: Task, layer_times: Option<LayerTimes>) {
        let Self { writer, gradients, axes, partition, .. } = self;
        let mut units = partition.units[self.index as usize][task.chunk as usize].clone();
        if task.pass != Pass::Forward {
            units.reverse();
        }
        writer.program();
        gradients.before_task(writer, task);
        for unit in units {
            gradients.before_unit(writer, task, unit);
            if let (ModelUnit::Layer(layer), Some(times)) = (unit, layer_times) {
                let kind = partition.blocks.mlp_of_layer[layer as usize];
                writer.spend(partition.blocks.flops_of(unit), times[kind][task.pass as usize]);
            } else {
                axes.pass_through(writer, task.pass, unit);
            }
            gradients.after_unit(writer, task, unit);
        }
    }
}
