//! Tells a wrong value from rounding. `docs/check.md` derives the bound.

use crate::interface::{DataType, Direction, Finding};

/// One output value, as the `reference` kernel leaves it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub index: u64,
    pub expected: f32,
    pub got: f32,
    /// Taken in double precision, so it is more exact than `got - expected`.
    pub error: f32,
    /// The root of the sum of its squared products: the size of a typical partial sum.
    pub root_square: f32,
    /// The error that long sums, tiny inputs and TF32 may add.
    pub slack: f32,
}

impl Sample {
    /// What its error is to be measured against.
    fn size(&self) -> f64 {
        self.expected.abs().max(self.root_square).into()
    }

    fn miss(&self) -> f64 {
        self.error.abs().into()
    }
}

/// A direct engine's error stays within this many roundings of a value's own size.
const DIRECT_ROUNDINGS: f64 = 4.0;
/// Or, if it rounds more often, within this many times its median error.
const MEDIANS: f64 = 40.0;
/// The median, in roundings, beyond which an engine rounds widely whatever cuDNN says of it.
const MAX_DIRECT_MEDIAN: f64 = 0.5;
/// The error of an engine that rounds widely stays within this many roundings of the largest value.
const WIDE_ROUNDINGS: f64 = 32.0;
/// The share of a typical value's rounding that is allowed to one whose products are all zero.
const SPILL: f64 = 0.05;
/// The median of this many samples is good enough, and quick.
const MEDIAN_SAMPLES: usize = 2048;

/// No rounding explains an RMS error beyond this share of the RMS value, or beyond this many roundings.
const MAX_RELATIVE_ERROR: f64 = 0.02;
const MAX_WIDE_RMS_ROUNDINGS: f64 = 16.0;

/// How much larger than the result a partial sum or a transformed tile may be.
const DIRECT_HEADROOM: f64 = 64.0;
const WIDE_HEADROOM: f64 = 4096.0;

/// How an engine may round.
#[derive(Clone, Copy, Debug)]
pub struct Rounding {
    /// The relative error of rounding one input or output.
    unit: f64,
    /// That of one addition.
    pub sum_unit: f64,
    /// The distance between neighbouring values near zero.
    pub spacing: f64,
    largest: f64,
    /// One value's rounding reaches others, as in Winograd's method and the FFT.
    is_wide: bool,
}

impl Rounding {
    pub fn new(data_type: DataType, is_wide: bool) -> Rounding {
        // Kernels may flush what is below the normal range of f32.
        let single = Rounding {
            unit: 2f64.powi(-11),
            sum_unit: 2f64.powi(-24),
            spacing: f32::MIN_POSITIVE.into(),
            largest: f32::MAX.into(),
            is_wide,
        };

        match data_type {
            DataType::F16 => Rounding { spacing: 2f64.powi(-24), largest: 65504.0, ..single },
            DataType::Bf16 => Rounding { unit: 2f64.powi(-8), ..single },
            // Any engine may use TF32, which has the precision of f16.
            DataType::F32 => single,
            DataType::F64 => Rounding { unit: 2f64.powi(-40), sum_unit: 2f64.powi(-53), ..single },
        }
    }

    /// Whether the true value is, or may be rounded to be, too large for the type.
    fn overflows(&self, sample: &Sample) -> bool {
        f64::from(sample.expected.abs()) + DIRECT_ROUNDINGS * self.one(sample, 0.0) > self.largest
    }

    /// The error that does not shrink with the value.
    fn floor(&self, sample: &Sample) -> f64 {
        f64::from(sample.slack) + DIRECT_ROUNDINGS * self.spacing
    }

    /// One rounding of a value and of its partial sums. `nearby` is the size of others that may reach it.
    fn one(&self, sample: &Sample, nearby: f64) -> f64 {
        self.unit * (f64::from(sample.expected.abs() + sample.root_square) + nearby) + self.floor(sample)
    }
}

/// Whether an engine rounds as widely as Winograd's method does, though cuDNN's notes do not say so.
pub fn is_unmarked_winograd(direction: Direction, tag: &str) -> bool {
    direction == Direction::WeightGradient && tag.split('_').next() == Some("eng17")
}

/// What the samples of a finite output say.
#[derive(Debug)]
pub struct Judgement {
    /// `Right`, `Wrong`, or `Unchecked` if the values are so small that zeros would have passed.
    pub finding: Finding,
    /// How many are outside their bounds.
    pub wrong: u64,
    pub relative_error: f64,
    /// The one that is furthest out.
    pub worst: Option<Sample>,
}

/// Sums over the samples.
#[derive(Default)]
struct Totals {
    count: f64,
    peak: f64,
    sizes_squared: f64,
    errors_squared: f64,
    /// Of what the errors have beyond their floors.
    excesses_squared: f64,
    floors_squared: f64,
}

pub fn judge(samples: &[Sample], rounding: &Rounding) -> Judgement {
    // An engine may drop a NaN of its input, which leaves nothing to compare with.
    let usable = || samples.iter().filter(|sample| sample.size().is_finite() && sample.error.is_finite());

    let mut totals = Totals::default();
    for sample in usable() {
        let floor = rounding.floor(sample);
        totals.count += 1.0;
        totals.peak = totals.peak.max(sample.size());
        totals.sizes_squared += sample.size().powi(2);
        totals.errors_squared += sample.miss().powi(2);
        totals.excesses_squared += (sample.miss() - floor).max(0.0).powi(2);
        totals.floors_squared += floor.powi(2);
    }

    let spill = SPILL * (totals.sizes_squared / totals.count).sqrt();
    let step = samples.len().div_ceil(MEDIAN_SAMPLES).max(1);
    let nonzero = usable().step_by(step).filter(|sample| sample.size() > 0.0);
    let median = median(nonzero.map(|sample| sample.miss() / rounding.one(sample, spill)).collect());

    let is_wide = rounding.is_wide || median > MAX_DIRECT_MEDIAN;
    let (roundings, nearby) =
        if is_wide { (WIDE_ROUNDINGS, totals.peak) } else { (DIRECT_ROUNDINGS.max(MEDIANS * median), spill) };

    let mut wrong = 0;
    let mut worst = None;
    let mut worst_share = 0.0;
    for sample in usable() {
        let share_of_bound = sample.miss() / (roundings * rounding.one(sample, nearby));
        if share_of_bound > 1.0 {
            wrong += 1;
        }
        if share_of_bound > worst_share {
            worst_share = share_of_bound;
            worst = Some(*sample);
        }
    }

    let relative_error = (totals.errors_squared / totals.sizes_squared).sqrt();
    Judgement { finding: finding(wrong, &totals, rounding), wrong, relative_error, worst }
}

fn finding(wrong: u64, totals: &Totals, rounding: &Rounding) -> Finding {
    let mut limit = MAX_RELATIVE_ERROR;
    if rounding.is_wide {
        limit = limit.max(MAX_WIDE_RMS_ROUNDINGS * rounding.unit);
    }

    let allowed_squared = limit.powi(2) * totals.sizes_squared + totals.floors_squared;
    if wrong > 0 || totals.excesses_squared > allowed_squared {
        Finding::Wrong
    } else if totals.sizes_squared <= DIRECT_ROUNDINGS.powi(2) * totals.floors_squared {
        Finding::Unchecked
    } else {
        Finding::Right
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    if values.is_empty() {
        return 0.0;
    }
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f64::total_cmp).1
}

/// A sample that overflowed and is finite all the same: some engines write 0 for minus infinity.
pub fn finite_overflow(samples: &[Sample], rounding: &Rounding) -> Option<Sample> {
    let is_lost = |sample: &&Sample| {
        sample.expected.is_finite() && rounding.overflows(sample) && sample.miss() > sample.size() / 2.0
    };
    samples.iter().find(is_lost).copied()
}

/// Why finite inputs gave NaN or infinity: `Overflow` or `Wrong`. Also returns the largest such sample.
pub fn explain_non_finite(samples: &[Sample], rounding: &Rounding) -> (Finding, Option<Sample>) {
    let non_finite = samples.iter().filter(|sample| !sample.got.is_finite());
    let largest = non_finite.max_by(|a, b| a.expected.abs().total_cmp(&b.expected.abs())).copied();
    let peak = samples.iter().map(Sample::size).fold(0.0, f64::max);

    let headroom = if rounding.is_wide { WIDE_HEADROOM } else { DIRECT_HEADROOM };
    let finding = if peak * headroom >= rounding.largest { Finding::Overflow } else { Finding::Wrong };
    (finding, largest)
}
