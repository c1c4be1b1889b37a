//! Tells rounding from a defect.

use convprobe_model::attempt::{Attempt, Check, Mismatch, Outcome, Step};
use convprobe_model::case::Conv;

use crate::epilogue::{Expected, quantum};

/// The largest RMS error, relative to the RMS value, that rounding may cause.
pub const MAX_RELATIVE_RMS: f64 = 0.02;
/// A lost or extra product moves a value by its quantum, which is 1 unless it is scaled. This share cannot be one.
pub const HARMLESS_ERROR: f64 = 1.0 / 64.0;
/// Rounding touches at least this share of the nonzero values.
pub const MIN_SPREAD: f64 = 0.05;
/// No error from rounding is more than this many times the RMS error, unless it is below `SMALL_PEAK`.
pub const MAX_PEAK: f64 = 32.0;
/// Below this share of the quantum, a value still rounds to the right one. Winograd's errors are that uneven.
pub const SMALL_PEAK: f64 = 0.5;
/// With fewer nonzero values than this share, a pass proves little.
pub const MIN_NONZERO: f64 = 0.01;

/// The differing value that comes first in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FirstDifference {
    /// Where it lies in the output, counted in elements.
    pub offset: u64,
    /// The reference's value.
    pub expected: f64,
    /// The engine's value.
    pub got: f64,
}

/// Totals over every element of an output.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Differences {
    /// How many values are not exactly as expected.
    pub differing: u64,
    /// How many are NaN or infinite. They are left out of the sums of errors.
    pub non_finite: u64,
    /// How many differ by more than the rounding of a scaled value.
    pub beyond_tolerance: u64,
    /// How many errors are whole multiples of the quantum.
    pub whole: u64,
    /// How many elements between the values of a strided result no longer hold what they did.
    pub changed_gaps: u64,
    /// How many of the reference's values are not zero.
    pub nonzero_expected: u64,
    /// The sum of the errors' squares.
    pub squared_error: f64,
    /// The sum of the squares of the reference's values.
    pub squared_expected: f64,
    /// The largest finite error.
    pub max_error: f64,
    /// `None` if every value is exact.
    pub first: Option<FirstDifference>,
}

impl Differences {
    /// Counts one element. Offsets must come in rising order.
    pub fn add_value(&mut self, offset: u64, expected: Expected, got: f64) {
        let Expected { value: expected, tolerance, quantum } = expected;
        self.nonzero_expected += u64::from(expected != 0.0);
        self.squared_expected += expected * expected;

        let error = (got - expected).abs();
        if error == 0.0 {
            return;
        }

        self.differing += 1;
        self.first.get_or_insert(FirstDifference { offset, expected, got });

        if error.is_finite() {
            self.beyond_tolerance += u64::from(error > tolerance);
            self.whole += u64::from((error / quantum).fract() == 0.0);
            self.squared_error += error * error;
            self.max_error = self.max_error.max(error);
        } else {
            self.non_finite += 1;
        }
    }

    /// Adds the totals of another part of the same output.
    pub fn merge(&mut self, other: &Differences) {
        self.differing += other.differing;
        self.non_finite += other.non_finite;
        self.beyond_tolerance += other.beyond_tolerance;
        self.whole += other.whole;
        self.changed_gaps += other.changed_gaps;
        self.nonzero_expected += other.nonzero_expected;
        self.squared_error += other.squared_error;
        self.squared_expected += other.squared_expected;
        self.max_error = self.max_error.max(other.max_error);
        self.first = self.first.into_iter().chain(other.first).min_by_key(|first| first.offset);
    }

    /// The RMS error over the RMS value, or over the quantum if that is more. It is finite, for JSON's sake.
    fn relative_rms(&self, conv: &Conv) -> f64 {
        let least = conv.elements(conv.result()) as f64 * quantum(conv).powi(2);
        (self.squared_error / self.squared_expected.max(least)).sqrt().min(f64::MAX)
    }

    fn is_rounding(&self, conv: &Conv) -> bool {
        let is_small = self.non_finite == 0 && self.relative_rms(conv) <= MAX_RELATIVE_RMS;
        if !is_small {
            return false;
        }
        if self.beyond_tolerance == 0 || self.max_error <= HARMLESS_ERROR * quantum(conv) {
            return true;
        }

        // A scale that rounds touches every value, and in a small output one lost product would pass as even.
        let of_the_largest = if conv.epilogue.is_scaled() { self.max_error.powi(2) } else { 0.0 };
        let rms_error = ((self.squared_error - of_the_largest) / self.differing as f64).sqrt();
        let is_widespread = self.differing as f64 >= MIN_SPREAD * self.nonzero_expected as f64;
        let is_mostly_fractional = self.whole * 2 <= self.differing;
        let is_even = self.max_error <= MAX_PEAK * rms_error || self.max_error < SMALL_PEAK * quantum(conv);
        is_widespread && is_mostly_fractional && is_even
    }

    /// Writes the verdict into an attempt that executed without an error.
    pub fn judge(&self, conv: &Conv, attempt: &mut Attempt) {
        let elements = conv.elements(conv.result());
        attempt.check = Check::Exact;

        if (self.nonzero_expected as f64) < MIN_NONZERO * elements as f64 {
            let pass = attempt.pass;
            attempt.notes.push(format!(
                "in {pass} over 99% of the expected values are zero, so matching them proves little"
            ));
        }

        let mut faults = Vec::new();
        attempt.mismatch = self.mismatch(conv);
        match &attempt.mismatch {
            Some(_) if self.is_rounding(conv) => attempt.check = Check::Bounded,
            Some(mismatch) => faults.push(describe(mismatch)),
            None => {}
        }

        if self.changed_gaps > 0 {
            faults.push(format!("it overwrote {} values in the gaps of its result", self.changed_gaps));
            attempt.overran = true;
        }
        if !faults.is_empty() {
            attempt.outcome = Outcome::Wrong;
            attempt.step = Some(Step::Check);
            attempt.message = Some(faults.join("; "));
        }
    }

    fn mismatch(&self, conv: &Conv) -> Option<Mismatch> {
        let first = self.first?;
        let elements = conv.elements(conv.result());

        Some(Mismatch {
            values: self.differing,
            of: elements,
            non_finite: self.non_finite,
            whole: self.whole,
            first_index: conv.index_at(conv.result(), first.offset),
            expected: first.expected,
            got: first.got.to_string(),
            max_error: self.max_error,
            relative_rms: self.relative_rms(conv),
        })
    }
}

fn describe(mismatch: &Mismatch) -> String {
    let Mismatch { values, of, non_finite, first_index, expected, got, max_error, .. } = mismatch;

    let mut text = format!("{values} of {of} values are wrong");
    if *non_finite > 0 {
        text += &format!(" ({non_finite} are NaN or infinite, as an unwritten value would be)");
    }
    text += &format!("; the first, at {first_index:?}, is {got} where {expected} was expected");

    // An engine that rounds can make the first look harmless.
    if got.parse().is_ok_and(|got: f64| *max_error > 2.0 * (got - expected).abs()) {
        text += &format!(", and the largest error is {max_error:.3}");
    }
    text
}

#[cfg(test)]
mod tests {
    use convprobe_model::case::Pass;
    use convprobe_model::case::testing::case;

    use super::*;

    /// Judges 10,000 values from −30 to 30, each with `error(offset)` added.
    fn judged(error: impl Fn(u64) -> f64) -> Attempt {
        let conv = Conv::new(&case(r#"{"input":[1,1,100,100],"weight":[1,1,1,1]}"#), Pass::Fwd);
        let mut differences = Differences::default();
        for offset in 0..10_000 {
            let expected = offset as i64 % 61 - 30;
            differences.add_value(offset, Expected::sum(expected), expected as f64 + error(offset));
        }

        let mut attempt = Attempt::new(Pass::Fwd, Outcome::Ok);
        differences.judge(&conv, &mut attempt);
        attempt
    }

    fn noise(offset: u64, size: f64) -> f64 {
        (offset as f64 * 12.9898).sin() * size
    }

    fn only_at(wrong_offset: u64, error: f64) -> impl Fn(u64) -> f64 {
        move |offset| if offset == wrong_offset { error } else { 0.0 }
    }

    #[test]
    fn equal_values_are_exact() {
        let attempt = judged(|_| 0.0);
        assert_eq!((attempt.outcome, attempt.check, attempt.mismatch), (Outcome::Ok, Check::Exact, None));
    }

    #[test]
    fn a_nearly_empty_output_is_called_weak_evidence() {
        let conv = Conv::new(&case(r#"{"input":[1,1,1000],"weight":[1,1,1]}"#), Pass::Fwd);
        for (nonzero_expected, notes) in [(9, 1), (10, 0)] {
            let mut attempt = Attempt::new(Pass::Fwd, Outcome::Ok);
            Differences { nonzero_expected, ..Differences::default() }.judge(&conv, &mut attempt);
            assert_eq!(attempt.notes.len(), notes);
        }
    }

    #[test]
    fn small_fractions_everywhere_are_bounded() {
        for size in [1e-5, 0.3] {
            let attempt = judged(|offset| noise(offset, size));
            assert_eq!((attempt.outcome, attempt.check), (Outcome::Ok, Check::Bounded), "{size}");
        }
    }

    #[test]
    fn uneven_noise_that_is_far_from_a_lost_product_is_bounded() {
        // As from a 5x5 Winograd engine, whose largest error was 0.045.
        let attempt = judged(|offset| noise(offset, 1e-3) + only_at(5, 0.045)(offset));
        assert_eq!((attempt.outcome, attempt.check), (Outcome::Ok, Check::Bounded));
    }

    #[test]
    fn one_wrong_value_is_located() {
        let message = judged(only_at(203, 1.0)).message.unwrap();
        assert_eq!(
            message,
            "1 of 10000 values are wrong; the first, at [0, 0, 2, 3], is -9 where -10 was expected"
        );
    }

    #[test]
    fn a_first_difference_that_looks_like_rounding_does_not_hide_a_large_one() {
        let message = judged(|offset| only_at(0, 0.01)(offset) + only_at(203, 50.0)(offset)).message.unwrap();
        assert!(message.ends_with("and the largest error is 50.000"), "{message}");
    }

    #[test]
    fn defects_are_not_taken_for_rounding() {
        let wrong = |error: &dyn Fn(u64) -> f64| judged(error).outcome == Outcome::Wrong;

        assert!(wrong(&only_at(5, f64::NAN)));
        assert!(wrong(&only_at(5, 0.25)), "a localised fraction");
        assert!(wrong(&|offset| noise(offset, 1e-3) + only_at(5, 1.0)(offset)), "a lost product amid noise");
        assert!(wrong(&|offset| f64::from(offset % 10 == 0)), "widespread whole errors");
        assert!(wrong(&|offset| noise(offset, 3.0)), "too much noise");
    }
}
