//! Random values for the settings of a case. A value that is listed twice is twice as likely.

use std::ops::Range;

use convprobe_model::case::param::Param;
use convprobe_model::case::{Dtype, FULL_ALIGNMENT};
use fastrand::Rng;

const MISALIGNED_PERCENT: u32 = 12;
const UNEVEN_PADDING_PERCENT: u32 = 2;
/// How often channels, and spatial sizes, are on or beside a power of two.
const TILED_CHANNELS_PERCENT: u32 = 65;
const TILED_SIZE_PERCENT: u32 = 50;

/// The generator of one draw. Neighbouring seeds and indices share nothing.
pub fn generator(seed: u64, index: u64) -> Rng {
    let scramble = |value| Rng::with_seed(value).u64(..);
    Rng::with_seed(scramble(scramble(seed) ^ index))
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.u32(..choices.len() as u32) as usize]
}

pub fn chance(rng: &mut Rng, percent: u32) -> bool {
    rng.u32(..100) < percent
}

/// An everyday value, often on or beside a tile's edge.
pub fn ordinary_value(rng: &mut Rng, param: Param) -> u64 {
    match param {
        Param::Batch => pick(rng, &[1, 1, 1, 2, 2, 3, 4, 8, 17, 32, 65]),
        Param::Groups => pick(rng, &[1, 1, 1, 1, 1, 1, 1, 1, 2, 3, 4, 8, 32]),
        Param::Inputs | Param::Outputs => {
            if chance(rng, TILED_CHANNELS_PERCENT) {
                tile_edge(rng, 3..8)
            } else {
                pick(rng, &[1, 1, 2, 3, 4, 5, 6, 12, 24, 48, 136])
            }
        }
        Param::Size(_) => {
            if chance(rng, TILED_SIZE_PERCENT) {
                tile_edge(rng, 2..8)
            } else {
                pick(rng, &[1, 1, 2, 3, 5, 7, 14, 28])
            }
        }
        Param::Kernel(_) => pick(rng, &[1, 1, 1, 2, 3, 3, 3, 3, 4, 5, 7, 9]),
        Param::Stride(_) => pick(rng, &[1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 4, 8, 16]),
        Param::Dilation(_) => pick(rng, &[1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 4, 16]),
        Param::Padding(_) => pick(rng, &[0, 0, 0, 0, 1, 1, 1, 2, 3, 4, 6, 8, 16]),
        Param::UnevenPadding(_) => u64::from(chance(rng, UNEVEN_PADDING_PERCENT)),
    }
}

/// A value where a narrow integer or a hardware field may give out.
pub fn extreme_value(rng: &mut Rng, param: Param) -> u64 {
    let exponents: &[u32] = match param {
        Param::Kernel(_) => &[4, 5, 6, 7, 8],
        Param::Groups => &[6, 8, 10, 15, 16],
        Param::Stride(_) | Param::Dilation(_) | Param::Padding(_) => &[4, 5, 7, 8, 12, 15, 16],
        Param::UnevenPadding(_) => &[1, 3],
        Param::Batch | Param::Inputs | Param::Outputs | Param::Size(_) => &[10, 12, 15, 15, 16, 16, 16],
    };
    let power_of_two = 1 << pick(rng, exponents);
    near(rng, power_of_two)
}

/// A power of two or, half of the time, a value near one.
fn tile_edge(rng: &mut Rng, exponents: Range<u32>) -> u64 {
    let power_of_two = 1 << rng.u32(exponents);
    if chance(rng, 50) { power_of_two } else { near(rng, power_of_two) }
}

fn near(rng: &mut Rng, value: u64) -> u64 {
    value.saturating_add_signed(pick(rng, &[-1, 0, 0, 1, 1, 8]))
}

pub fn dtype(rng: &mut Rng) -> Dtype {
    let choices = [[Dtype::F16; 7].as_slice(), &[Dtype::Bf16; 4], &[Dtype::F32; 8], &[Dtype::F64]].concat();
    pick(rng, &choices)
}

pub fn alignment(rng: &mut Rng) -> u64 {
    if chance(rng, MISALIGNED_PERCENT) { pick(rng, &[2, 4, 8, 16]) } else { FULL_ALIGNMENT }
}
