//! What PyTorch does on cuDNN's legacy API: all of 1.x, and later under `TORCH_CUDNN_V8_API_DISABLED=1`.

use std::ops::Range;

use super::dispatch::INT_MAX;
use crate::case::{Case, Conv, Dtype, Operand, Pass};
use crate::device::{Offer, Tag};

/// cuDNN's math types.
const DEFAULT_MATH: i64 = 0;
const TENSOR_OP_MATH: i64 = 1;
const ALLOW_CONVERSION: i64 = 2;
const FMA_MATH: i64 = 3;

/// The one that a deterministic run uses without a search.
pub const DEFAULT_ALGORITHM: i64 = 1;

/// The numbers of an operation's algorithms. cuDNN never implemented the weight gradient's 4.
pub fn algorithms(operation: Pass) -> &'static [i64] {
    match operation {
        Pass::Fwd => &[0, 1, 2, 3, 4, 5, 6, 7],
        Pass::Dgrad => &[0, 1, 2, 3, 4, 5],
        Pass::Wgrad => &[0, 1, 2, 3, 5, 6],
    }
}

/// The math type with which PyTorch asks for algorithms.
pub fn math_type(case: &Case) -> i64 {
    match case.dtype {
        Dtype::F16 | Dtype::Bf16 => TENSOR_OP_MATH,
        Dtype::F32 if !case.allow_tf32 => FMA_MATH,
        Dtype::F32 | Dtype::F64 => DEFAULT_MATH,
    }
}

/// An algorithm with the properties that cuDNN documents for it.
pub fn offer(operation: Pass, algorithm: i64, math: i64) -> Offer {
    Offer {
        nondeterministic: matches!((operation, algorithm), (Pass::Dgrad, 0) | (Pass::Wgrad, 0 | 3)),
        tensor_core: math != FMA_MATH,
        down_converts: math == ALLOW_CONVERSION,
        ..Offer::plain(Tag::algorithm(algorithm, Some(math)))
    }
}

/// Every algorithm, with tensor cores and without.
pub fn every_offer(conv: &Conv) -> Vec<Offer> {
    let maths: &[i64] = match conv.dtype {
        Dtype::F16 | Dtype::Bf16 => &[TENSOR_OP_MATH, DEFAULT_MATH],
        Dtype::F32 => &[DEFAULT_MATH, FMA_MATH],
        Dtype::F64 => &[DEFAULT_MATH],
    };
    let algorithms = algorithms(conv.operation).iter();
    algorithms.flat_map(|&index| maths.iter().map(move |&math| offer(conv.operation, index, math))).collect()
}

/// The parts of the batch that get a call each, so that no tensor passes 32-bit indices.
pub fn chunks(conv: &Conv) -> Vec<Range<u64>> {
    let (batch, largest) = (conv.x[0], conv.elements(Operand::X).max(conv.elements(Operand::Y)));
    let budget: u64 = match conv.operation {
        Pass::Fwd => 1 << 28,
        Pass::Dgrad => 1 << 27,
        Pass::Wgrad => 1 << 29,
    };
    let size = if largest <= INT_MAX { batch } else { (budget / (largest / batch)).max(1) };
    (0..batch).step_by(size as usize).map(|first| first..batch.min(first + size)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::case::testing::case;

    #[test]
    fn a_batch_is_split_only_past_two_to_the_31_and_by_its_pass() {
        let split = |batch: u64, pass| {
            let layer = case(&format!(r#"{{"input":[{batch},1,1024,1024],"weight":[2,1,1,1]}}"#));
            let chunks = chunks(&Conv::new(&layer, pass));
            (chunks.len(), chunks[chunks.len() - 1].clone())
        };
        assert_eq!(split(1023, Pass::Fwd), (1, 0..1023));
        assert_eq!(split(1025, Pass::Fwd), (9, 1024..1025));
        assert_eq!(split(1024, Pass::Dgrad), (16, 960..1024));
        assert_eq!(split(1024, Pass::Wgrad), (4, 768..1024));
    }
}
