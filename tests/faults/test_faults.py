"""Faults injected into the engine: the quick profile must catch each and name its stage.

Run by `tox -e faults`. A fault replaces one function of the engine, and receives the real one.
"""

import os
from dataclasses import replace

import numpy as np
import pytest

import fastimpl.boosting
import fastimpl.data.matrix
import fastimpl.data.quantile
from fastimpl.backends.cpu import cuts as cpu_cuts
from fastimpl.backends.cpu.backend import CpuBackend
from fastimpl.backends.cpu.part import CpuPart
from fastimpl.backends.cpu.predictor import CpuPredictor
from fastimpl.backends.cpu.processor import ISA_VARIABLE
from fastimpl.backends.parts import Parts
from fastimpl.boosting import Trainer
from fastimpl.data.block import SparseBlock
from fastimpl.data.iterator import Stream
from fastimpl.tree.records import Splits
from fastimpl.tree.sampling import ColumnChoice
from properties.laws import PROFILES, Check, all_laws
from properties.targets import load_target

FAULTS = {}
SMALLEST_NORMAL = np.finfo(np.float32).tiny


def fault(stage, owner, name, likeliest="equal_models"):
    """The `likeliest` law is tried first, only to save time."""

    def register(broken):
        FAULTS[broken.__name__] = stage, likeliest, owner, name, broken

    return register


def flushed(values):
    return np.where(np.abs(values) < SMALLEST_NORMAL, 0, values).astype(values.dtype)


def with_values(block, change):
    """A block with `change` applied to its values."""
    if isinstance(block, SparseBlock):
        return replace(block, values=change(block.values))
    return np.ascontiguousarray(change(block), np.float32)


def with_rule(setup, **changes):
    rules = setup.rules.copy()
    for name, value in changes.items():
        rules[name] = value
    return replace(setup, rules=rules)


def with_nodes(trees, change):
    trees = [tree._replace(nodes=tree.nodes.copy()) for tree in trees]
    for tree in trees:
        nodes = tree.nodes
        change(nodes, (nodes["left"] >= 0) & (nodes["categories_begin"] == nodes["categories_end"]))
    return trees


# Cuts


@fault("cuts", CpuBackend, "cuts")
def one_bin_too_few(real, self, block, weights, max_bin, categorical):
    return real(self, block, weights, max(max_bin - 1, 2), categorical)


@fault("cuts", CpuBackend, "cuts")
def last_cut_one_float_too_low(real, self, *arguments):
    cuts = real(self, *arguments)
    if cuts.n_bins[-1] > 20 and not cuts.categorical[-1]:
        cuts.values[-1] = np.nextafter(cuts.values[-1], cuts.values[-2])
    return cuts


@fault("cuts", CpuBackend, "cuts")
def cuts_ignore_weights(real, self, block, weights, *rest):
    return real(self, block, None if weights is None else np.sign(weights), *rest)


@fault("cuts", CpuBackend, "cuts")
def rows_of_zero_weight_shape_cuts(real, self, block, weights, *rest):
    return real(self, block, None if weights is None else np.maximum(weights, 1), *rest)


@fault("cuts", CpuBackend, "cuts")
def denormal_features_flushed(real, self, block, *rest):
    return real(self, with_values(block, flushed), *rest)


@fault("cuts", CpuBackend, "cuts")
def negative_zero_kept_as_a_cut(real, self, block, *rest):
    cuts, values = real(self, block, *rest), getattr(block, "values", block)
    if np.signbit(values[values == 0]).any():
        cuts.values[(cuts.values == 0) & ~np.repeat(cuts.categorical, cuts.n_bins)] = -0.0
    return cuts


@fault("cuts", CpuBackend, "cuts", "equal_models_of_very_long_data")
def cuts_from_the_first_65536_rows(real, self, block, weights, *rest):
    if weights is None:
        weights = np.ones(block.shape[0], np.int32)
    return real(self, block, weights * (np.arange(len(weights)) < 65536), *rest)


@fault("cuts", cpu_cuts, "bin_limit")
def no_room_left_for_missing(real, max_bin, has_missing):
    return max_bin


@fault("cuts", CpuBackend, "bins")
def value_equal_to_a_cut_in_the_bin_below(real, self, block, cuts):
    lowest = np.finfo(np.float32).min
    if not cuts.categorical.any():
        block = with_values(block, lambda values: np.nextafter(values, lowest))
    return real(self, block, cuts)


@fault("cuts", CpuBackend, "bins")
def stored_zeros_binned_as_missing(real, self, block, cuts):
    if isinstance(block, SparseBlock):
        rows = np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
        dense = np.full(block.shape, np.nan, np.float32)
        dense[rows, block.indices] = np.where(block.values == 0, np.nan, block.values)
        block = dense
    return real(self, block, cuts)


@fault("cuts", fastimpl.data.matrix.Binning, "made_from", "matrix_reuse")
def stale_index_after_max_bin_changes(real, self, max_bin, *rest):
    return real(self, self.max_bin, *rest)


@fault("cuts", Trainer, "_cut_by_hessian")
def approx_keeps_its_first_cuts(real, self, **options):
    if not self._trees:
        real(self, **options)


@fault("cuts", fastimpl.data.quantile.BinnedMatrix, "_search_cuts", "batches")
def last_batch_dropped_from_the_cuts(real, self, blocks, *rest):
    return real(self, lambda schema: [block.copy() for block in blocks(schema)][:-1], *rest)


@fault("cuts", Stream, "blocks", "batches")
def batch_buffer_overwritten(real, self, schema):
    for block in real(self, schema):
        yield with_values(block, lambda values: np.roll(values, 1, axis=0))


# Gradients


@fault("gradients", CpuPart, "compute_gradients")
def denormal_gradients_flushed(real, self, formula):
    real(self, formula)
    self.grad[...] = flushed(self.grad)


@fault("gradients", CpuPart, "compute_gradients")
def vector_loop_forgets_its_tail(real, self, formula):
    tail = self.n_rows - self.n_rows % 16
    before = self.grad[:, tail:].copy()
    real(self, formula)
    self.grad[:, tail:] = before


@fault("gradients", CpuPart, "compute_gradients", "instruction_sets")
def portable_code_rounds_one_gradient_otherwise(real, self, formula):
    real(self, formula)
    if os.environ.get(ISA_VARIABLE) == "portable":
        self.grad[:, -1:] = np.nextafter(self.grad[:, -1:], np.float32(0))


@fault("gradients", CpuPart, "compute_gradients")
def hessians_have_a_floor(real, self, formula):
    real(self, formula)
    np.maximum(self.hess, np.minimum(1e-4, self.hess.max(initial=0)), out=self.hess)


@fault("gradients", CpuPart, "set_gradients", "equal_custom_models")
def custom_gradients_weighted_again(real, self, grad, hess):
    weights = 1 if self._weights is None else np.minimum(self._weights, 1)[:, None]
    real(self, grad * weights, hess)


@fault("gradients", CpuPart, "set_gradients", "equal_custom_models")
def negative_hessians_clipped(real, self, grad, hess):
    real(self, grad, np.maximum(hess, 0))


@fault("gradients", fastimpl.boosting, "fixed_point_unit")
def one_bit_less_of_fixed_point(real, largest):
    return 2 * real(largest)


@fault("gradients", fastimpl.boosting, "start_margins")
def base_margin_read_by_columns(real, info, intercept):
    start = real(info, intercept)
    return np.ascontiguousarray(start.reshape(start.shape[::-1]).T)


@fault("gradients", CpuPart, "totals")
def intercept_summed_in_float32(real, self, formula):
    totals = real(self, formula)
    if self.margin.any():
        return totals
    return [type(total)(float(np.float32(float(total)))) for total in totals]


# Histograms


@fault("histogram", CpuPart, "start_tree", "thread_count")
def last_row_of_a_threads_share_lost(real, self, setup):
    if self._n_threads > 1 and self.n_rows > 4096:
        self.grad[setup.output, self.n_rows // self._n_threads - 1] = 0
    return real(self, setup)


@fault("histogram", CpuPart, "start_tree", "equal_models_of_very_long_data")
def row_numbers_wrap_at_16_bits(real, self, setup):
    self.grad[:, 65536:] = np.resize(self.grad[:, :65536], self.grad[:, 65536:].shape)
    return real(self, setup)


@fault("histogram", CpuBackend, "part", "batches")
def each_page_samples_from_row_zero(real, self, bins, rows):
    return real(self, bins, rows._replace(first_row=0))


@fault("histogram", Trainer, "_row_key")
def a_forest_shares_one_row_sample(real, self, round, output, member):
    return real(self, round, output, 0)


@fault("histogram", Trainer, "_row_key", "resuming")
def row_sampling_restarts_on_resuming(real, self, round, *rest):
    return real(self, round - vars(self).setdefault("first_round", round), *rest)


@fault("histogram", Parts, "histograms", "batches")
def last_page_dropped(real, self, node_ids):
    return real(self, node_ids) - self.members[-1].histograms(node_ids)


@fault("histogram", CpuPart, "histograms")
def accumulator_overflows_at_40_bits(real, self, node_ids):
    return real(self, node_ids) << 24 >> 24


@fault("histogram", CpuPart, "histograms")
def sums_pass_through_float32(real, self, node_ids):
    return real(self, node_ids).astype(np.float32).astype(np.int64)


@fault("histogram", CpuPart, "histograms", "equal_models_of_wide_data")
def second_tile_of_columns_skipped(real, self, node_ids):
    histograms, indptr = real(self, node_ids), self._bins.cuts.indptr
    if len(indptr) > 33:
        histograms[:, indptr[32] : indptr[33]] = 0
    return histograms


@fault("histogram", CpuPart, "histograms", "equal_models_with_many_bins")
def bin_256_wraps_to_bin_0(real, self, node_ids):
    histograms, cuts = real(self, node_ids), self._bins.cuts
    for first in cuts.indptr[:-1][cuts.n_bins > 256]:
        histograms[:, first] += histograms[:, first + 256]
        histograms[:, first + 256] = 0
    return histograms


@fault("histogram", Parts, "_family_histograms")
def larger_sibling_keeps_its_parents_histogram(real, self, nodes):
    histograms = real(self, nodes)
    if len(nodes) == 2:
        histograms[1] = histograms[0] + histograms[1]
    return histograms


@fault("histogram", CpuPart, "partition")
def partition_sends_missing_values_left(real, self, splits):
    records = splits.records.copy()
    records["default_left"] = 1
    real(self, Splits(records, splits.levels))


# Splits


@fault("split", CpuPart, "find_splits")
def missing_direction_flipped(real, self, *arguments):
    splits = real(self, *arguments)
    splits.records["default_left"] ^= splits.records["n_levels"] == 0
    return splits


@fault("split", CpuPart, "find_splits")
def tie_goes_to_the_higher_feature(real, self, nodes, allowed):
    histograms, indptr = self.histograms(nodes["id"].copy()), self._bins.cuts.indptr
    splits = real(self, nodes, allowed)
    for record, cells in zip(splits.records, histograms, strict=True):
        columns = np.split(cells, indptr[1:-1])[record["feature"] :][:2]
        if record["feature"] >= 0 and len(columns) == 2 and np.array_equal(*columns):
            record["feature"] += 1
    return splits


@fault("split", CpuPart, "find_splits")
def tie_goes_to_the_higher_bin(real, self, nodes, allowed):
    histograms, cuts = self.histograms(nodes["id"].copy()), self._bins.cuts
    splits = real(self, nodes, allowed)
    for record, cells in zip(splits.records, histograms, strict=True):
        feature, at = record["feature"], record["bin"]
        if feature >= 0 and not record["n_levels"] and at + 1 < cuts.n_bins[feature]:
            record["bin"] += not cells[cuts.indptr[feature] + at].any()
    return splits


@fault("split", CpuPart, "find_splits")
def absolute_epsilon_on_gains(real, self, *arguments):
    splits = real(self, *arguments)
    splits.records["feature"][splits.records["score"] < 1e-6] = -1
    return splits


@fault("split", CpuPart, "find_splits")
def score_one_bit_off(real, self, *arguments):
    splits = real(self, *arguments)
    splits.records["score"] = np.nextafter(splits.records["score"], np.inf)
    return splits


@fault("split", CpuPart, "start_tree")
def min_child_weight_is_exclusive(real, self, setup):
    least = np.nextafter(setup.rules["min_child_weight"], np.inf)
    return real(self, with_rule(setup, min_child_weight=least))


@fault("split", CpuPart, "start_tree")
def search_ignores_l1(real, self, setup):
    return real(self, with_rule(setup, reg_alpha=0))


@fault("split", CpuPart, "start_tree")
def search_ignores_decreasing_constraints(real, self, setup):
    return real(self, replace(setup, monotone=np.maximum(setup.monotone, 0)))


@fault("split", CpuPart, "start_tree", "equal_categorical_models")
def category_limit_off_by_one(real, self, setup):
    limit = np.maximum(setup.rules["max_cat_threshold"] - 1, 1)
    return real(self, with_rule(setup, max_cat_threshold=limit))


@fault("split", CpuPart, "find_splits")
def child_bounds_not_inherited(real, self, nodes, allowed):
    nodes = nodes.copy()
    nodes["upper"][nodes["parent"] > 0] = np.inf
    return real(self, nodes, allowed)


@fault("split", ColumnChoice, "allowed")
def interaction_path_forgets_its_features(real, self, nodes):
    return real(self, [(d, key, frozenset(sorted(path)[:1])) for d, key, path in nodes])


@fault("split", ColumnChoice, "_level_columns")
def every_level_uses_the_roots_columns(real, self, depth):
    return real(self, 0)


@fault("split", fastimpl.boosting, "ColumnChoice")
def feature_weights_ignored(real, params, n_features, weights, *rest):
    return real(params, n_features, None, *rest)


@fault("split", fastimpl.boosting, "Grower")
def one_leaf_too_many(real, part, setup, cuts, params, columns):
    return real(
        part,
        setup,
        cuts,
        Changed(params, max_leaves=params.max_leaves and params.max_leaves + 1),
        columns,
    )


# Leaves


class Changed:
    """Parameters, some with other values."""

    def __init__(self, params, **changes):
        vars(self).update(changes, params=params)

    def __getattr__(self, name):
        return getattr(self.params, name)


@fault("leaf", fastimpl.boosting, "Grower")
def learning_rate_rounded_to_float32(real, part, setup, cuts, params, columns):
    rate = float(np.float32(params.learning_rate))
    return real(part, setup, cuts, Changed(params, learning_rate=rate), columns)


@fault("leaf", fastimpl.boosting, "Grower")
def forest_not_averaged(real, part, setup, cuts, params, columns):
    return real(part, setup, cuts, Changed(params, num_parallel_tree=1), columns)


@fault("leaf", CpuPart, "add_leaves")
def denormal_leaves_flushed(real, self, values):
    real(self, flushed(values))


@fault("leaf", CpuPart, "add_leaves")
def last_row_keeps_its_margin(real, self, values):
    before = self.margin[:, -1:].copy()
    real(self, values)
    self.margin[:, -1:] = before


@fault("leaf", CpuPart, "add_leaves", "equal_large_trees")
def node_ids_wrap_at_7_bits(real, self, values):
    real(self, np.resize(values[:128], len(values)))


# Metrics


@fault("metric", CpuPart, "add_tree")
def evaluation_set_swaps_the_last_two_leaves(real, self, output, batches, values):
    real(self, output, batches, np.concatenate([values[:-2], values[-2:][::-1]]))


@fault("metric", CpuPart, "add_tree")
def evaluation_set_gets_every_tree_in_output_0(real, self, output, *rest):
    real(self, 0, *rest)


# Predictions


@fault("prediction", CpuBackend, "predictor")
def threshold_is_inclusive(real, self, trees, *rest):
    def change(nodes, numeric):
        nodes["value"][numeric] = np.nextafter(nodes["value"][numeric], np.finfo("f4").max)

    return real(self, with_nodes(trees, change), *rest)


@fault("prediction", CpuBackend, "predictor")
def trees_added_in_reverse(real, self, trees, *rest):
    return real(self, list(trees)[::-1], *rest)


@fault("prediction", CpuBackend, "predictor", "margins_are_sums_of_leaves")
def trees_past_the_32nd_dropped(real, self, trees, *rest):
    return real(self, list(trees)[:32], *rest)


@fault("prediction", CpuPredictor, "margins")
def missing_values_read_as_zero(real, self, block, *rest):
    return real(self, with_values(block, np.nan_to_num), *rest)


@fault("prediction", CpuPredictor, "margins")
def denormal_inputs_flushed(real, self, block, *rest):
    return real(self, with_values(block, flushed), *rest)


@fault("prediction", CpuPredictor, "margins")
def column_major_input_read_by_rows(real, self, block, *rest):
    if isinstance(block, np.ndarray):
        block = block.ravel("K").reshape(block.shape)
    return real(self, block, *rest)


@fault("prediction", CpuPredictor, "margins")
def row_after_the_last_full_block_skipped(real, self, block, start):
    margins = real(self, block, start)
    if len(margins) > 64 and len(margins) % 64 == 1:
        margins[-1] = np.broadcast_to(start, margins.shape)[-1]
    return margins


def inject(monkeypatch, owner, attribute, broken):
    real, make_part = getattr(owner, attribute), CpuBackend.part
    monkeypatch.setattr(owner, attribute, lambda *given, **named: broken(real, *given, **named))
    if (owner, attribute) == (CpuPart, "histograms"):
        # A lone part searches histograms that never leave its kernels; `Parts` asks for them.
        def part(self, bins, rows):
            return Parts([make_part(self, bins, rows)], [bins.n_rows], bins.cuts, 1)

        monkeypatch.setattr(CpuBackend, "part", part)


@pytest.mark.parametrize("name", FAULTS)
def test_the_quick_profile_catches_the_fault_and_names_its_stage(name, monkeypatch):
    stage, likeliest, *change = FAULTS[name]
    inject(monkeypatch, *change)
    profile = replace(PROFILES["quick"], shrink_seconds=0)
    laws = sorted(
        (law for law in all_laws().values() if not law.slow),
        key=lambda law: (law.name != likeliest, "equal" not in law.name),
    )
    results = (Check(law, load_target(), profile).run() for law in laws)
    failure = next((result for result in results if result.outcome == "failed"), None)
    assert failure, "every law held"
    assert failure.divergence and failure.divergence.stage == stage, failure.explain()
    print(f"{failure.property}, example {failure.examples}: {failure.divergence}")
