//! A second implementation of the device, so that every command works without a GPU.
//! It says nothing about cuDNN.

mod im2col;
pub mod reference;

use std::collections::BTreeMap;
use std::time::Instant;

use super::{
    Buffers, Content, Device, Failure, Heuristic, Ledger, Memory, Offer, Side, Span, Tag, Timing, element,
};
use crate::case::{Conv, Operand};
use crate::check::{Data, Differences, POISON};
use crate::journal::Outcome;
use crate::text::GIB;

/// Stands in for guard pages, which the slices' bounds checks make needless here.
const SLACK: u64 = 4096;

pub struct Cpu {
    ledger: Ledger,
    /// By address. A segment gets its memory when first touched, so ballast costs none.
    segments: BTreeMap<u64, (Span, Vec<u8>)>,
    expected: Option<(Conv, Data, Vec<i32>)>,
}

/// Half of the memory that is available, leaving the rest to the reference and other programs.
/// Whole GiB, so that successive workers agree.
pub fn usable_memory() -> u64 {
    let info = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let available =
        info.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.split_whitespace().next());
    available
        .and_then(|kib| kib.parse::<u64>().ok())
        .map_or(4 * GIB, |kib| (kib * 1024 / 2 / GIB).max(1) * GIB)
}

impl Cpu {
    pub fn new(budget: u64) -> Cpu {
        Cpu { ledger: Ledger::new(budget), segments: BTreeMap::new(), expected: None }
    }

    /// The bytes of spans that do not overlap, some of which may share a segment.
    fn slices<const N: usize>(&mut self, spans: [Span; N]) -> [&mut [u8]; N] {
        let mut order: [usize; N] = std::array::from_fn(|i| i);
        order.sort_by_key(|&i| spans[i].address);
        let mut slices = [(); N].map(|()| <&mut [u8]>::default());
        for (segment, bytes) in self.segments.values_mut() {
            let inside = |&i: &usize| (segment.address..segment.end()).contains(&spans[i].address);
            if bytes.is_empty() && order.iter().any(inside) {
                *bytes = vec![0; segment.bytes as usize];
            }
            let (mut rest, mut address) = (&mut bytes[..], segment.address);
            for i in order.into_iter().filter(inside) {
                (slices[i], rest) =
                    rest[(spans[i].address - address) as usize..].split_at_mut(spans[i].bytes as usize);
                address = spans[i].end();
            }
        }
        slices
    }

    pub fn bytes(&mut self, span: Span) -> &mut [u8] {
        let [bytes] = self.slices([span]);
        bytes
    }
}

impl Memory for Cpu {
    fn free_bytes(&mut self) -> u64 {
        self.ledger.free_bytes()
    }

    fn allocate(&mut self, bytes: u64) -> Result<Span, Failure> {
        let span = self.ledger.allocate(bytes)?;
        self.segments.insert(span.address, (span, Vec::new()));
        Ok(span)
    }

    fn release(&mut self, span: Span) {
        self.segments.remove(&span.address);
        self.ledger.release(span);
    }
}

impl Device for Cpu {
    fn allocate_guarded(&mut self, bytes: u64) -> Result<Span, Failure> {
        self.allocate(bytes.next_multiple_of(SLACK))
    }

    fn use_handle(&mut self, _side: Side) -> Result<(), Failure> {
        Ok(())
    }

    fn handle_cost(&self, _side: Side, _in_a_fresh_process: bool) -> u64 {
        0
    }

    fn offers(&mut self, conv: &Conv, heuristic: Heuristic) -> Result<Vec<Offer>, Failure> {
        let engines =
            if heuristic == Heuristic::Fallback { vec![im2col::NO_WORKSPACE] } else { im2col::ranked(conv) };
        Ok(engines.into_iter().map(|index| Offer::plain(Tag::new(index, Vec::new()))).collect())
    }

    fn build(&mut self, conv: &Conv, tag: &Tag) -> Result<u64, Failure> {
        im2col::workspace_bytes(conv, tag.index)
            .filter(|_| tag.knobs.is_empty())
            .ok_or_else(|| Failure::new(Outcome::Unsupported, "the CPU device has eng0, eng1 and eng2"))
    }

    fn execute(&mut self, conv: &Conv, _tag: &Tag, buffers: &Buffers) -> Result<Timing, Failure> {
        let [a, b] = conv.sources().map(|operand: Operand| buffers.tensor(operand));
        let [a, b, out, workspace] = self.slices([a, b, buffers.tensor(conv.result()), buffers.workspace]);
        let start = Instant::now();
        im2col::convolve(conv, a, b, out, workspace);
        Ok(Timing { ms: start.elapsed().as_secs_f64() * 1e3, cold: false })
    }

    fn fill(&mut self, span: Span, content: Content) -> Result<(), Failure> {
        let bytes = self.bytes(span);
        match content {
            Content::Poison => bytes.fill(POISON),
            Content::Values(dtype, pattern) => {
                for index in 0..span.bytes / dtype.bytes() {
                    element::write(dtype, bytes, index as usize, pattern.value(index).into());
                }
            }
        }
        Ok(())
    }

    fn count_changed(&mut self, spans: &[(Span, Content)]) -> Result<Vec<u64>, Failure> {
        let mut count = |span: Span, content| {
            let bytes = self.bytes(span);
            match content {
                Content::Poison => bytes.iter().filter(|&&byte| byte != POISON).count(),
                Content::Values(dtype, pattern) => (0..span.bytes / dtype.bytes())
                    .filter(|&index| {
                        element::read(dtype, bytes, index as usize) != f64::from(pattern.value(index))
                    })
                    .count(),
            }
        };
        Ok(spans.iter().map(|&(span, content)| count(span, content) as u64).collect())
    }

    fn compare(&mut self, conv: &Conv, data: &Data, result: Span) -> Result<Differences, Failure> {
        let expected = match self.expected.take() {
            Some((known_conv, known_data, values)) if known_conv == *conv && known_data == *data => values,
            _ => reference::expected(conv, data),
        };
        let bytes = self.bytes(result);
        let mut differences = Differences::default();
        for (index, &value) in expected.iter().enumerate() {
            differences.add_value(index as u64, value.into(), element::read(conv.dtype, bytes, index));
        }
        self.expected = Some((conv.clone(), *data, expected));
        Ok(differences)
    }

    fn drop_reference(&mut self) {
        self.expected = None;
    }
}
