"""Faults in the growing of a tree."""

from dataclasses import replace

import numpy as np

import fastimpl.engine.updaters.hist
import fastimpl.matrix.dmatrix
import fastimpl.matrix.quantile
from fastimpl.backends.column_choice import ColumnChoice
from fastimpl.backends.cpu.backend import CpuBackend
from fastimpl.backends.cpu.growing.part import CpuPart
from fastimpl.backends.parts import Parts
from fastimpl.backends.records import UNLIMITED, Splits
from fastimpl.engine.updaters.hist import HistUpdater

from .injection import fault, flushed


def with_rule(setup, **changes):
    rules = setup.rules.copy()
    for name, value in changes.items():
        rules[name] = value
    return replace(setup, rules=rules)


class Changed:
    """Parameters, some with other values."""

    def __init__(self, params, **changes):
        vars(self).update(changes, params=params)

    def __getattr__(self, name):
        return getattr(self.params, name)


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


@fault("histogram", HistUpdater, "_row_key")
def a_forest_shares_one_row_sample(real, self, round, output, member):
    return real(self, round, output, 0)


@fault("histogram", HistUpdater, "_row_key", "resuming")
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


# Misplaced rows show in the children's histograms, or in the margins if the children are leaves.
@fault("histogram leaf", CpuPart, "partition")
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


@fault("split", CpuPart, "start_tree", "useless_columns_do_little_harm")
def many_categories_cost_nothing(real, self, setup):
    return real(self, with_rule(setup, cat_penalty=0))


@fault("split", CpuPart, "find_splits")
def child_bounds_not_inherited(real, self, nodes, allowed):
    nodes = nodes.copy()
    nodes["upper"][nodes["parent"] > 0] = np.inf
    return real(self, nodes, allowed)


@fault("split", ColumnChoice, "allowed")
def interaction_path_forgets_its_features(real, self, nodes):
    return real(self, [(d, key, frozenset(sorted(path)[:1])) for d, key, path in nodes])


@fault("split", ColumnChoice, "_depth_columns")
def every_level_uses_the_roots_columns(real, self, depth):
    return real(self, 0)


@fault("split", fastimpl.engine.updaters.hist, "ColumnChoice")
def feature_weights_ignored(real, params, n_features, weights, *rest):
    return real(params, n_features, None, *rest)


@fault("split", CpuPart, "grow_tree")
def one_leaf_too_many(real, part, setup, *rest):
    return real(part, with_limit(setup, "max_leaves", lambda n: n + (n < UNLIMITED)), *rest)


def with_limit(setup, name, change):
    limits = setup.limits.copy()
    limits[name] = change(limits[name])
    return replace(setup, limits=limits)


# Leaves


@fault("leaf", CpuPart, "grow_tree")
def learning_rate_rounded_to_float32(real, part, setup, *rest):
    return real(part, with_limit(setup, "shrinkage", np.float32), *rest)


@fault("leaf", HistUpdater, "_adopt")
def forest_not_averaged(real, updater, params):
    real(updater, params)
    updater._limits["shrinkage"] = params.learning_rate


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
