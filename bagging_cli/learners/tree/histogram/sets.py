"""Load a category's levels from a histogram with one bin per level, and search for the best set."""

import cython
from cython import address, cast, declare, double, pointer, size_t, void
from cython.cimports.bagging_cli.learners.tree.histogram.bounds import (
    compute_residual_sum,
    update_bound,
)
from cython.cimports.bagging_cli.learners.tree.histogram.histograms import count_rows
from cython.cimports.bagging_cli.learners.tree.level_sets import can_sets_improve, find_best_set
from cython.cimports.bagging_cli.learners.tree.structs import (
    MAX_BINS,
    BinSearch,
    PackedWeight,
    Workspace,
    get_class_weight,
    get_weight,
)
from cython.cimports.libc.stdint import int64_t, uint32_t
from cython.cimports.libc.string import memset


def search_bin_sets(workspace, node, search):
    """Replace `search.best_split` if a level set of the current column has a higher gain."""
    gain_scale = load_criterion(workspace, search)
    load_levels(workspace, search)
    if not can_sets_improve(workspace, search.weight):
        return
    row_counts, levels = declare(uint32_t[MAX_BINS]), workspace.sets.levels
    count_rows(workspace, node, search.column_index, row_counts)
    for i in range(workspace.sets.level_count):
        levels[i].row_count = row_counts[levels[i].offset]
    set_size = find_best_set(workspace)
    if not set_size:
        return
    best_split = address(search.best_split)
    best_split.is_set, best_split.column_index, best_split.weight = True, search.column_index, 0
    best_split.gain = workspace.criterion.best_gain * gain_scale
    memset(best_split.bin_mask, 0, MAX_BINS)
    for i in range(set_size):
        best_split.bin_mask[levels[workspace.sets.best_order[i]].offset] = True
        best_split.weight += levels[workspace.sets.best_order[i]].weight
    update_bound(search, best_split.gain)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def load_criterion(workspace: pointer[Workspace], search: pointer[BinSearch]) -> double:
    """Load `workspace.criterion`, and return the ratio of histogram gains to criterion gains."""
    criterion = address(workspace.criterion)
    criterion.class_count = search.active_count if search.active_count > 1 else 0
    gain_scale: double = search.weight if criterion.class_count else 1
    criterion.impurity = criterion.square_sum = 0
    criterion.best_gain = max(search.gain_bound, search.best_split.gain) / gain_scale
    for i in range(search.active_count):
        class_weight = criterion.class_totals[i] = search.class_weights[search.active_channels[i]]
        criterion.impurity += class_weight * (search.weight - class_weight) / gain_scale
        criterion.square_sum += class_weight * class_weight
        criterion.gini_classes[i].twice_total = 2 * class_weight
    return gain_scale


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def load_levels(workspace: pointer[Workspace], search: pointer[BinSearch]) -> void:
    """Fill `sets.levels` from the non-empty bins of the current column."""
    level, class_weights = workspace.sets.levels, workspace.sets.class_weights
    class_count, channel_count = workspace.criterion.class_count, search.channel_count
    end_edge, first_channel = search.histogram, search.active_channels[0]
    for bin_index in range(search.column.bin_count):
        start_edge, end_edge = end_edge, end_edge + channel_count
        bin_weights: PackedWeight = end_edge[first_channel] - start_edge[first_channel]
        square_sum: int64_t = 0
        level_class_count: size_t = 0
        for i in range(class_count):
            channel = search.active_channels[i]
            class_weight: int64_t = get_class_weight(end_edge[channel] - start_edge[channel])
            class_weights[level_class_count] = cast(int64_t, i) << 32 | class_weight
            level_class_count += class_weight > 0
            square_sum += class_weight * class_weight
        level.offset, level.weight = bin_index, get_weight(bin_weights)
        level.class_weights, level.class_count = class_weights, level_class_count
        level.target_sum = (
            square_sum if class_count else compute_residual_sum(search, first_channel, bin_weights)
        )
        class_weights += level_class_count
        level += cast(size_t, bin_weights != 0)  # an empty bin is overwritten
    workspace.sets.level_count = level - workspace.sets.levels
