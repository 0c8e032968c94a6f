//! Medians of figures of which some are only lower bounds.

use serde::Serialize;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
pub struct Figure {
    pub value: f64,
    /// The true value is more: a fault was not found.
    pub is_lower_bound: bool,
}

/// It is a lower bound if one of the figures up to the middle is.
pub fn median(figures: impl IntoIterator<Item = Figure>) -> Option<Figure> {
    let mut figures: Vec<Figure> = figures.into_iter().collect();
    figures.sort_by(|a, b| a.value.total_cmp(&b.value));
    let (low, high) = (figures.len().checked_sub(1)? / 2, figures.len() / 2);
    Some(Figure {
        value: figures[low].value.midpoint(figures[high].value),
        is_lower_bound: figures[..=high].iter().any(|figure| figure.is_lower_bound),
    })
}

impl Figure {
    /// Nothing is known of a ratio to a lower bound.
    pub fn over(self, divisor: Figure) -> Option<Figure> {
        (!divisor.is_lower_bound).then(|| Figure { value: self.value / divisor.value, ..self })
    }
}

/// With three digits that matter, unless a precision is given.
impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let decimals =
            f.precision().unwrap_or((2.0 - self.value.log10().floor()).clamp(0.0, 5.0) as usize);
        write!(f, "{}{:.decimals$}", if self.is_lower_bound { "> " } else { "" }, self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_counts_only_up_to_the_middle() {
        let median = |values: &[f64]| {
            let figure = |&value: &f64| Figure { value, is_lower_bound: value == 60.0 };
            median(values.iter().map(figure)).map(|figure| figure.to_string())
        };
        assert_eq!(median(&[]), None);
        assert_eq!(median(&[60.0, 0.01, 0.25]).unwrap(), "0.250");
        assert_eq!(median(&[60.0, 2.0]).unwrap(), "> 31.0");
        assert_eq!(median(&[60.0, 2.0, 60.0]).unwrap(), "> 60.0");
    }
}
