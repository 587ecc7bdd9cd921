//! Least squares for a handful of powers, from the normal equations.

use super::activity::KINDS;

/// Idle comes first, and then `KINDS`.
pub const TERMS: usize = 1 + KINDS.len();
pub type Terms = [f64; TERMS];

/// A set of terms, one bit for each.
pub type TermSet = u16;
pub const ALL: TermSet = (1 << TERMS) - 1;
pub const IDLE: TermSet = 1;

/// Keeps a singular system solvable. What it does not determine gets an enormous variance.
const RIDGE: f64 = 1e-11;

pub fn dot(a: &Terms, b: &Terms) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// `terms` with zero outside `set`.
pub fn only(set: TermSet, terms: &Terms) -> Terms {
    std::array::from_fn(|term| if set >> term & 1 == 1 { terms[term] } else { 0.0 })
}

#[derive(Clone, Copy, Debug)]
pub struct Equation {
    pub seconds: Terms,
    pub joules: f64,
}

impl Equation {
    pub fn residual(&self, watts: &Terms) -> f64 {
        self.joules - dot(&self.seconds, watts)
    }
}

#[derive(Clone, Debug)]
pub struct NormalEquations {
    gram: [Terms; TERMS],
    moment: Terms,
}

impl NormalEquations {
    /// The equations must not all have length zero.
    pub fn new(equations: &[Equation]) -> Self {
        let column = |term: usize| {
            std::array::from_fn(|other| equations.iter().map(|row| row.seconds[term] * row.seconds[other]).sum())
        };
        let moment = |term: usize| equations.iter().map(|row| row.seconds[term] * row.joules).sum();
        Self { gram: std::array::from_fn(column), moment: std::array::from_fn(moment) }
    }

    /// The Cholesky factor, with the terms outside `set` cut loose from all others.
    fn factor(&self, set: TermSet) -> [Terms; TERMS] {
        let ridge = RIDGE * self.gram[0][0];
        let mut lower = [[0.0; TERMS]; TERMS];
        for row in 0..TERMS {
            let entries = only(if set >> row & 1 == 1 { set } else { 0 }, &self.gram[row]);
            for column in 0..=row {
                let rest = entries[column] - dot(&lower[row], &lower[column]);
                lower[row][column] =
                    if column == row { (rest.max(0.0) + ridge).sqrt() } else { rest / lower[column][column] };
            }
        }
        lower
    }

    /// The best powers of either sign, with zero outside `set`.
    pub fn solve(&self, set: TermSet) -> Terms {
        let lower = self.factor(set);
        let mut watts = forward(&lower, &only(set, &self.moment));
        for row in (0..TERMS).rev() {
            let later: f64 = (row + 1..TERMS).map(|term| lower[term][row] * watts[term]).sum();
            watts[row] = (watts[row] - later) / lower[row][row];
        }
        watts
    }

    /// Non-negative least squares. The answer is the free solution on some subset, and those are few.
    pub fn solve_non_negative(&self, set: TermSet) -> Terms {
        let candidates = (1..=ALL).filter(|subset| subset & !set == 0).map(|subset| self.solve(subset));
        let explained = |watts: &Terms| dot(watts, &self.moment);
        (candidates.filter(|watts| watts.iter().all(|&power| power >= 0.0)))
            .max_by(|a, b| explained(a).total_cmp(&explained(b)))
            .unwrap_or_default()
    }

    /// Of this weighted sum of the free solution, if each equation's error has variance 1.
    pub fn variance(&self, weights: &Terms) -> f64 {
        let whitened = forward(&self.factor(ALL), weights);
        dot(&whitened, &whitened)
    }
}

fn forward(lower: &[Terms; TERMS], right: &Terms) -> Terms {
    let mut solution = [0.0; TERMS];
    for row in 0..TERMS {
        solution[row] = (right[row] - dot(&lower[row], &solution)) / lower[row][row];
    }
    solution
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_negative_power_is_held_at_zero_and_the_rest_are_fitted_again() {
        let row = |active, joules| Equation { seconds: [1.0, active, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], joules };
        let system = NormalEquations::new(&[row(0.0, 10.0), row(1.0, 6.0)]);
        let rounded = |watts: Terms| watts.map(|power| (power * 1e6).round() / 1e6);
        assert_eq!(rounded(system.solve(ALL))[..3], [10.0, -4.0, 0.0]);
        assert_eq!(rounded(system.solve_non_negative(ALL))[..3], [8.0, 0.0, 0.0]);
        assert!((system.variance(&only(2, &[1.0; TERMS])) - 2.0).abs() < 1e-6);
    }
}
