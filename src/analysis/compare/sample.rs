//! A figure, with what each iteration gave for it.

use super::thresholds::{CONFIDENCE, MIN_BASELINE_RUNS, MIN_ITERATIONS};
use crate::stats::{mean, student_t};

/// Whose scatter is taken for noise.
#[derive(Clone, Copy)]
pub enum NoiseSource {
    Both,
    First,
    Second,
}

pub struct MetricSample {
    pub value: f64,
    pub each: Vec<f64>,
    /// Whether `each` has whole runs' values. Another run may then differ from their mean as much as one of them.
    pub is_of_runs: bool,
}

impl MetricSample {
    pub fn mean_of(each: Vec<f64>) -> Option<Self> {
        (!each.is_empty()).then(|| Self { value: mean(each.iter().copied()), each, is_of_runs: false })
    }

    /// Of earlier runs. Too few to show how runs differ are taken for one long one.
    pub fn of_runs(runs: &[&Self]) -> Option<Self> {
        let values = Self::mean_of(runs.iter().map(|run| run.value).collect())?;
        Some(match runs.len() {
            MIN_BASELINE_RUNS.. => Self { is_of_runs: true, ..values },
            _ => Self { each: runs.iter().flat_map(|run| run.each.iter().copied()).collect(), ..values },
        })
    }

    pub fn len(&self) -> usize {
        self.each.len()
    }

    /// The variance of the mean.
    fn variance(&self) -> Option<f64> {
        let count = self.len() as f64;
        let mean = mean(self.each.iter().copied());
        (self.len() >= MIN_ITERATIONS)
            .then(|| self.each.iter().map(|one| (one - mean).powi(2)).sum::<f64>() / (count - 1.0) / count)
    }

    /// How far apart the two values would lie by chance one time in a hundred, by Welch's test.
    pub fn margin_from(&self, other: &Self, noise: NoiseSource) -> Option<f64> {
        let a = self.variance()?;
        if self.is_of_runs {
            return Some(student_t(CONFIDENCE, self.len() as f64 - 1.0) * (a * (self.len() + 1) as f64).sqrt());
        }
        let b = other.variance()?;
        let both_as = |variance: f64, own: &Self, other: &Self| {
            student_t(CONFIDENCE, own.len() as f64 - 1.0)
                * (variance * (1.0 + own.len() as f64 / other.len() as f64)).sqrt()
        };
        let weights = a * a / (self.len() - 1) as f64 + b * b / (other.len() - 1) as f64;
        Some(match noise {
            NoiseSource::First => both_as(a, self, other),
            NoiseSource::Second => both_as(b, other, self),
            NoiseSource::Both if weights > 0.0 => student_t(CONFIDENCE, (a + b).powi(2) / weights) * (a + b).sqrt(),
            NoiseSource::Both => 0.0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn earlier_runs_give_a_prediction_interval() {
        let runs = [9.0, 10.0, 11.0].map(|value| MetricSample::mean_of(vec![value; 5]).unwrap());
        let margin = MetricSample::of_runs(&runs.each_ref()).unwrap().margin_from(&runs[0], NoiseSource::Both).unwrap();
        assert!((margin - 9.925 * (4f64 / 3.0).sqrt()).abs() < 0.01);
    }

    #[test]
    fn the_margin_is_welchs() {
        let sample = |each: [f64; 3]| MetricSample::mean_of(each.into()).unwrap();
        let margin = sample([9.0, 10.0, 11.0]).margin_from(&sample([19.0, 20.0, 21.0]), NoiseSource::Both).unwrap();
        assert!((margin - 4.604 * (2f64 / 3.0).sqrt()).abs() < 0.01);
        let margin = sample([9.0, 10.0, 11.0]).margin_from(&sample([9.0, 10.0, 99.0]), NoiseSource::First).unwrap();
        assert!((margin / (9.925 * (2f64 / 3.0).sqrt()) - 1.0).abs() < 0.01);
    }
}
