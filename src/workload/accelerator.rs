//! How fast a device does arithmetic.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::units::{Dtype, Nanos};

/// The contents of an accelerator profile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accelerator {
    #[serde(default)]
    pub name: String,
    /// Where the peaks come from.
    #[serde(default)]
    pub source: String,
    pub f32_tflops: f64,
    pub f16_tflops: f64,
    pub bf16_tflops: f64,
    /// The share of the peak that training reaches.
    pub efficiency: f64,
    /// In 2^30 bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_gib: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_gb_s: Option<f64>,
}

/// Adam reads a parameter's gradient, its two moments and its copy in f32, and writes the last three and the parameter.
const UPDATE_BYTES: f64 = 30.0;

impl Accelerator {
    pub const DEFAULT: &str = "h100";

    pub fn check(&self) -> Result<()> {
        let peaks = [("f32", self.f32_tflops), ("f16", self.f16_tflops), ("bf16", self.bf16_tflops)];
        for (dtype, peak) in peaks {
            ensure!(peak.is_finite() && peak > 0.0, "`{dtype}_tflops` is {peak}; it must be above 0");
        }
        for (field, value) in [("memory_gib", self.memory_gib), ("memory_gb_s", self.memory_gb_s)] {
            let value = value.unwrap_or(1.0);
            ensure!((0.001..=1e9).contains(&value), "`{field}` is {value}; it must be from 0.001 to 1e9");
        }
        let efficiency = self.efficiency;
        ensure!(
            efficiency > 0.0 && efficiency <= 1.0,
            "`efficiency` is {efficiency}; it must be above 0 and at most 1"
        );
        Ok(())
    }

    /// The optimizer's, which memory limits. None where its speed is not known.
    pub fn time_to_update(&self, parameters: u64) -> Nanos {
        self.memory_gb_s.map_or(Nanos::ZERO, |gb_s| Nanos::from_f64(parameters as f64 * UPDATE_BYTES / gb_s))
    }

    pub fn time_for(&self, flops: f64, dtype: Dtype) -> Nanos {
        let peak_tflops = match dtype {
            Dtype::F16 => self.f16_tflops,
            Dtype::Bf16 => self.bf16_tflops,
            Dtype::F32 | Dtype::I64 | Dtype::U8 => self.f32_tflops,
        };
        Nanos::from_f64(flops / (peak_tflops * 1e3 * self.efficiency))
    }
}
