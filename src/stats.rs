//! Statistics of small samples.

use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, StudentsT};

use crate::units::Nanos;

/// With this many degrees of freedom, t is the normal distribution to five digits. More only slow its inversion.
const MAX_FREEDOM: f64 = 1e5;

/// Which of n values is quantile q, by NumPy's names. Each gives a value that occurred.
#[derive(Clone, Copy)]
pub enum QuantileMethod {
    /// The one at floor(q (n - 1)).
    Lower,
    /// The one at ceil(q (n - 1)).
    Higher,
    /// The least that a share q of them do not exceed.
    InvertedCdf,
}

/// Not a number if there are none.
pub fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

/// Zero if there are none.
pub fn mean_length(lengths: &[Nanos]) -> Nanos {
    lengths.iter().copied().sum::<Nanos>().scaled(1.0 / lengths.len() as f64)
}

/// Reorders `values`. `None` if there are none.
pub fn quantile_by<T: Copy + PartialOrd>(method: QuantileMethod, values: &mut [T], q: f64) -> Option<T> {
    let last = values.len().checked_sub(1)?;
    let index = match method {
        QuantileMethod::Lower => (q * last as f64) as usize,
        QuantileMethod::Higher => (q * last as f64).ceil() as usize,
        QuantileMethod::InvertedCdf => ((q * values.len() as f64).ceil() as usize).saturating_sub(1),
    };
    // A value that does not even equal itself sorts last, which keeps the order total.
    let is_nan = |value: &T| value.partial_cmp(value).is_none();
    let order = |a: &T, b: &T| a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)));
    Some(*values.select_nth_unstable_by(index.min(last), order).1)
}

/// By `QuantileMethod::Lower`, as are `quantile_of` and `median`.
pub fn quantile<T: Copy + PartialOrd>(values: &mut [T], q: f64) -> Option<T> {
    quantile_by(QuantileMethod::Lower, values, q)
}

pub fn quantile_of<T: Copy + PartialOrd>(values: impl IntoIterator<Item = T>, q: f64) -> Option<T> {
    quantile(&mut Vec::from_iter(values), q)
}

pub fn median<T: Copy + PartialOrd>(values: impl IntoIterator<Item = T>) -> Option<T> {
    quantile_of(values, 0.5)
}

/// The lower and the higher median.
pub fn both_medians(times: impl IntoIterator<Item = Nanos>) -> Option<(Nanos, Nanos)> {
    let mut times = Vec::from_iter(times);
    quantile(&mut times, 0.5).zip(quantile_by(QuantileMethod::Higher, &mut times, 0.5))
}

/// Halfway between those, as NumPy's is.
pub fn midpoint_median(times: impl IntoIterator<Item = Nanos>) -> Option<Nanos> {
    both_medians(times).map(|(lower, higher)| (lower + higher).scaled(0.5))
}

/// The least value at or below which a share `q` of the weight lies. Takes (value, weight).
pub fn weighted_quantile(values: &mut [(f64, f64)], q: f64) -> Option<f64> {
    values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = q * values.iter().map(|(_, weight)| weight).sum::<f64>();
    let reached = values.iter().find(|(_, weight)| {
        left -= weight;
        left <= 0.0
    });
    reached.or(values.last()).map(|(value, _)| *value)
}

/// Time taken over time planned, without the spans that stalled: those that take over `most` times the usual for their
/// plan. Takes (planned, taken).
pub fn pace_without_stalls(spans: impl Iterator<Item = (Nanos, Nanos)> + Clone, most: f64) -> Option<f64> {
    let spans = spans.filter(|&(planned, _)| planned > Nanos::ZERO);
    let paces = spans.map(|(planned, taken)| (taken.as_f64() / planned.as_f64(), planned.as_f64()));
    let usual = weighted_quantile(&mut Vec::from_iter(paces.clone()), 0.5)?;
    let kept = paces.filter(|&(pace, _)| pace <= most * usual);
    Some(
        kept.clone().map(|(pace, planned)| pace * planned).sum::<f64>() / kept.map(|(_, planned)| planned).sum::<f64>(),
    )
}

/// Correctly rounded, so it equals a threshold such as 0.8 exactly where the counts are 4 to 5.
pub fn share(part: usize, whole: usize) -> f64 {
    part as f64 / whole as f64
}

/// Up to `most` ascending positions below `count`, evenly spread. They are jittered, so as not to
/// fall in with the period of a job.
pub fn spread_over(count: usize, most: usize) -> impl Iterator<Item = usize> + Clone {
    let taken = count.min(most);
    (0..taken).map(move |n| {
        if taken == count {
            return n;
        }
        let (from, to) = (n * count / taken, (n + 1) * count / taken);
        from + ((n as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % (to - from)
    })
}

/// Keeps `sample` a uniform one of up to `most` values. `value` is the last of the `seen` so far.
pub fn keep_sampling<T>(sample: &mut Vec<T>, most: usize, value: T, seen: usize, random: &mut fastrand::Rng) {
    if sample.len() < most {
        sample.push(value);
    } else if let Some(slot) = sample.get_mut(random.usize(..seen)) {
        *slot = value;
    }
}

/// How many standard errors on either side hold a share `confidence` of Student's t. Infinite without any freedom.
pub fn student_t(confidence: f64, freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom.min(MAX_FREEDOM)).map_or(f64::INFINITY, |t| t.inverse_cdf(0.5 + confidence / 2.0))
}

/// The chance of `hits` or more in `trials`, each of which hits with `chance`.
pub fn binomial_tail(hits: usize, trials: usize, chance: f64) -> f64 {
    let binomial = Binomial::new(chance, trials as u64).expect("a chance is between 0 and 1");
    hits.checked_sub(1).map_or(1.0, |fewer| binomial.sf(fewer as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn students_t_is_that_of_the_tables() {
        for (freedom, table) in [(1.0, 63.657), (2.0, 9.925), (4.0, 4.604), (10.0, 3.169), (120.0, 2.617), (1e6, 2.576)]
        {
            assert!((student_t(0.99, freedom) - table).abs() < 0.0005, "{freedom}");
        }
        for (freedom, table) in [(4.0, 2.776), (10.0, 2.228), (120.0, 1.980)] {
            assert!((student_t(0.95, freedom) - table).abs() < 0.0005, "{freedom}");
        }
    }

    #[test]
    fn binomial_tails_are_those_counted_by_hand() {
        for (hits, trials, chance, tail) in [(3, 3, 0.5, 0.125), (2, 4, 0.25, 67.0 / 256.0), (0, 5000, 0.5, 1.0)] {
            assert!((binomial_tail(hits, trials, chance) - tail).abs() < 1e-9, "{hits} of {trials}");
        }
    }

    #[test]
    fn quantiles_are_values_that_occurred() {
        assert_eq!(median([4, 1, 3, 2]), Some(2));
        assert_eq!(median([f64::NAN, 2.0, 1.0]), Some(2.0));
        assert_eq!(median::<i64>([]), None);
        let methods = [QuantileMethod::Lower, QuantileMethod::Higher, QuantileMethod::InvertedCdf];
        for (q, expected) in [(0.0, [1, 1, 1]), (0.5, [2, 3, 2]), (0.9, [3, 4, 4]), (1.0, [4, 4, 4])] {
            assert_eq!(methods.map(|method| quantile_by(method, &mut [4, 1, 3, 2], q).unwrap()), expected);
        }
        assert_eq!(weighted_quantile(&mut [(3.0, 10.0), (1.0, 1.0), (2.0, 1.0)], 0.5), Some(3.0));
    }
}
