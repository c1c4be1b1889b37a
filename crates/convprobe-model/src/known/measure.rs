//! The numbers of a case on which known defects depend.

use serde::{Deserialize, Serialize};

use crate::case::{Case, Conv, Operand, Padding, Pass};

/// Tensor cores take channels in blocks of this many.
const CHANNEL_BLOCK: u64 = 8;
/// The 5x5 Winograd engines treat an axis of up to this size differently from a longer one.
const SHORT_AXIS: u64 = 30;

/// A number that can be taken from a case, as cuDNN sees it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Measure {
    SpatialAxes,
    Batch,
    InChannels,
    OutChannels,
    Groups,
    /// Input channels in a group: 1 for a depthwise layer.
    ChannelsPerGroup,
    /// The size of one group's channels at one position.
    InChannelBytes,
    OutChannelBytes,
    /// The input's largest spatial size.
    LongestSide,
    /// The product of the spatial sizes.
    InputPositions,
    OutputPositions,
    /// The product of the kernel's sizes.
    KernelTaps,
    /// The largest over the axes, as for the measures of padding and dilation.
    Stride,
    /// The same, of the axes along which a step is taken: to another output, row or sample.
    StrideInUse,
    /// The strides of all axes, multiplied.
    StrideProduct,
    /// Strides of [a, b] split the positions into a × b phases by their remainders, numbered row by row.
    /// This is the number of the last phase that holds a position of the input.
    LastStridePhase,
    Padding,
    /// The widest padding on an axis of at most `SHORT_AXIS` positions.
    PaddingOfShortAxis,
    /// The padding, less the distance from the kernel's first tap to its last.
    PaddingPastLastTap,
    /// The padding, less the kernel's size times its dilation.
    PaddingPastKernel,
    /// The outputs that an axis gains by having more padding after it than before.
    OutputsFromUnevenPadding,
    Dilation,
    Alignment,
    WeightValues,
    /// How far apart the kernel's first and last taps lie in a channels-last input.
    ValuesAcrossKernel,
    /// In one sample of the input or the output, whichever is larger.
    SampleValues,
    /// The same for the whole batch.
    TensorValues,
    /// Without the gaps of a strided one.
    OutputBytes,
}

impl Measure {
    pub(super) fn of(self, case: &Case) -> u64 {
        let conv = Conv::new(case, Pass::Fwd);
        let axes = SpatialAxis::all_of(&conv);
        let largest = |value: fn(&SpatialAxis) -> u64| axes.iter().map(value).max().unwrap_or(0);

        match self {
            Measure::SpatialAxes => case.spatial_axes() as u64,
            Measure::Batch => conv.x[0],
            Measure::InChannels => conv.x[1],
            Measure::OutChannels => conv.y[1],
            Measure::Groups => case.groups,
            Measure::ChannelsPerGroup => conv.w[1],
            Measure::InChannelBytes => conv.w[1] * case.dtype.bytes(),
            Measure::OutChannelBytes => conv.y[1] / case.groups * case.dtype.bytes(),
            Measure::LongestSide => largest(|axis| axis.input),
            Measure::InputPositions => conv.x[2..].iter().product(),
            Measure::OutputPositions => conv.y[2..].iter().product(),
            Measure::KernelTaps => conv.w[2..].iter().product(),
            Measure::Stride => largest(|axis| axis.stride),
            Measure::StrideInUse => stride_in_use(&axes, conv.x[0]),
            Measure::StrideProduct => conv.stride.iter().copied().fold(1, u64::saturating_mul),
            Measure::LastStridePhase => last_stride_phase(&axes),
            Measure::Padding => largest(|axis| axis.padding.wider_end()),
            Measure::PaddingOfShortAxis => largest(SpatialAxis::padding_if_short),
            Measure::PaddingPastLastTap => largest(|axis| axis.padding_past(axis.tap_distance())),
            Measure::PaddingPastKernel => {
                largest(|axis| axis.padding_past(axis.tap_distance() + axis.dilation))
            }
            Measure::OutputsFromUnevenPadding => largest(SpatialAxis::outputs_from_uneven_padding),
            Measure::Dilation => largest(|axis| axis.dilation),
            Measure::Alignment => case.alignment,
            Measure::WeightValues => conv.elements(Operand::W),
            Measure::ValuesAcrossKernel => values_across_kernel(&axes, conv.w[1]),
            Measure::SampleValues => conv.largest_activation() / conv.x[0],
            Measure::TensorValues => conv.largest_activation(),
            Measure::OutputBytes => conv.elements(Operand::Y) * case.dtype.bytes(),
        }
    }

    /// Its key in `known.toml`, with spaces between the words.
    pub(super) fn phrase(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().replace('_', " ")
    }
}

/// One spatial axis of a convolution.
struct SpatialAxis {
    input: u64,
    output: u64,
    kernel: u64,
    stride: u64,
    dilation: u64,
    padding: Padding,
}

impl SpatialAxis {
    fn all_of(conv: &Conv) -> Vec<SpatialAxis> {
        let axis = |index: usize| SpatialAxis {
            input: conv.x[index + 2],
            output: conv.y[index + 2],
            kernel: conv.w[index + 2],
            stride: conv.stride[index],
            dilation: conv.dilation[index],
            padding: conv.padding[index],
        };
        (0..conv.stride.len()).map(axis).collect()
    }

    fn tap_distance(&self) -> u64 {
        (self.kernel - 1) * self.dilation
    }

    fn padding_past(&self, distance: u64) -> u64 {
        self.padding.wider_end().saturating_sub(distance)
    }

    fn padding_if_short(&self) -> u64 {
        if self.input <= SHORT_AXIS { self.padding.wider_end() } else { 0 }
    }

    fn outputs_from_uneven_padding(&self) -> u64 {
        let starts = (self.input + 2 * self.padding.before).saturating_sub(self.tap_distance());
        self.output.saturating_sub(starts.div_ceil(self.stride))
    }
}

fn stride_in_use(axes: &[SpatialAxis], batch: u64) -> u64 {
    let is_single = |axis: &&SpatialAxis| batch == 1 && axis.output == 1;
    axes.iter().skip_while(is_single).map(|axis| axis.stride).max().unwrap_or(1)
}

fn last_stride_phase(axes: &[SpatialAxis]) -> u64 {
    let mut phase: u64 = 0;
    for axis in axes {
        let last_along_axis = axis.input.min(axis.stride) - 1;
        phase = phase.saturating_mul(axis.stride).saturating_add(last_along_axis);
    }
    phase
}

fn values_across_kernel(axes: &[SpatialAxis], channels: u64) -> u64 {
    let mut positions: u64 = 0;
    for axis in axes {
        positions = positions.saturating_mul(axis.input).saturating_add(axis.tap_distance());
    }
    positions.saturating_mul(channels.next_multiple_of(CHANNEL_BLOCK))
}
