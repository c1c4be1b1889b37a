"""Random cases near those on which a known defect was measured, and near the bounds of its rule."""

import copy
import json
import math

MAX_CHANGES = 3
MAX_VALUES = 1 << 25
# A setting on which the rule has a bound is changed this many times as often.
BOUND_WEIGHT = 3

CHANNELS = [1, 3, 4, 8, 12, 16, 24, 64]
ORDINARY = {
    "batch": [1, 2, 3, 8, 33],
    "in_channels": CHANNELS,
    "out_channels": CHANNELS,
    "size": [1, 4, 7, 16, 33],
    "kernel": [1, 2, 3, 5],
    "stride": [1, 2, 3],
    "padding": [0, 1, 2, 4],
    "dilation": [1, 2, 4],
    "alignment": [4, 8, 16, 512],
    "dtype": ["f16", "bf16", "f32"],
    "layout": ["nchw", "nhwc"],
}
# The measures of a rule that follow one setting closely.
FOLLOWS = {
    "stride_in_use": "stride",
    "padding_past_last_tap": "padding",
    "padding_of_short_axis": "padding",
}


def values_at_the_bounds(conditions):
    """By setting."""
    values = {}
    for measure, condition in conditions.items():
        setting = FOLLOWS.get(measure, measure)
        if setting in ORDINARY and isinstance(condition, dict):
            bounds = condition.values()
            values[setting] = [
                value for bound in bounds for value in (bound - 1, bound, bound + 1, 2 * bound)
            ]

    if "alignment" in values:
        values["alignment"] = ORDINARY["alignment"]

    # These measures depend on several settings, so the values on both sides of their bounds are listed.
    if "outputs_from_uneven_padding" in conditions:
        values["padding"] = [[0, 1], [1, 2], [0, 3], [1, 0], 1]
    if "padding_of_short_axis" in conditions:
        values["size"] = [29, 30, 31, 60]
    if "stride_product" in conditions:
        values["stride"] = [1024, 46341, 65536, 131072]
    if "last_stride_phase" in conditions:
        values["stride"] = [2047, 2048, 4096, 4100]
        values["size"] = [2048, 4094, 4096, 8192]
    return values


def change(case, setting, value, axes):
    if setting == "batch":
        case["input"][0] = value
    elif setting == "in_channels":
        case["input"][1] = value * case["groups"]
        case["weight"][1] = value
    elif setting == "out_channels":
        case["weight"][0] = value * case["groups"]
    elif setting in ("size", "kernel"):
        for axis in axes:
            case["input" if setting == "size" else "weight"][axis + 2] = value
    elif setting in ("stride", "padding", "dilation"):
        for axis in axes:
            case[setting][axis] = value
    else:
        case[setting] = value


def output_of(case):
    dims = [case["input"][0], case["weight"][0]]
    for axis, padding in enumerate(case["padding"]):
        padded = case["input"][axis + 2] + (sum(padding) if isinstance(padding, list) else 2 * padding)
        window = (case["weight"][axis + 2] - 1) * case["dilation"][axis] + 1
        dims.append((padded - window) // case["stride"][axis] + 1)
    return dims


def strides_of_a_slice(dims, layout, gaps):
    """Those of a tensor that is longer by `gaps` along each axis."""
    spatial = list(range(len(dims) - 1, 1, -1))

    strides, step = [0] * len(dims), 1
    for axis in [*spatial, 1, 0] if layout == "nchw" else [1, *spatial, 0]:
        strides[axis], step = step, step * (dims[axis] + gaps[axis])
    return strides


def stride_anew(case, generator):
    """Each of the input and the output becomes a slice along some axis, or packed."""
    for key, dims in [("input_strides", case["input"]), ("output_strides", output_of(case))]:
        gaps = [0] * len(dims)
        gaps[generator.randrange(1, len(dims))] = generator.choice([0, 1, 8])
        case[key] = strides_of_a_slice(dims, case["layout"], gaps)


def neighbour(measured, at_bounds, generator):
    case = copy.deepcopy(measured)
    every_axis = range(len(case["stride"]))

    for _ in range(generator.randint(1, MAX_CHANGES)):
        setting = generator.choice([*ORDINARY, *list(at_bounds) * BOUND_WEIGHT])
        value = generator.choice(ORDINARY[setting] + at_bounds.get(setting, []) * 2)
        change(case, setting, value, generator.choice([every_axis, [generator.choice(every_axis)]]))

    if "input_strides" in case:
        stride_anew(case, generator)
    return case


def neighbours(measured, conditions, count, generator):
    """So many distinct and valid cases, with numbers for ids."""
    at_bounds = values_at_the_bounds(conditions)
    unnamed = [
        {key: value for key, value in case.items() if key not in ("id", "note", "passes")}
        for case in measured
    ]

    found = {}
    while len(found) < count:
        case = neighbour(generator.choice(unnamed), at_bounds, generator)
        tensors = [case["input"], case["weight"], output_of(case)]

        is_valid = min(output_of(case)) > 0 and min(case["stride"]) > 0
        if is_valid and max(map(math.prod, tensors)) <= MAX_VALUES and case not in unnamed:
            found[json.dumps(case)] = case
    return [case | {"id": str(number)} for number, case in enumerate(found.values())]
