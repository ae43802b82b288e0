"""Exact path-dependent TreeSHAP by quadrature, with one row in each vector lane.

On the way to a leaf, let z be the product of the cover shares of a feature's splits, and o be 1
if the row agrees with all of them, else 0. With f(t) = z (1 - t) + o t and g = (o - z) / f, the
leaf gives feature i the integral over [0, 1] of `value * product(f) * g_i`, and a pair half that
of `value * product(f) * g_i * g_j`. These are polynomials, which Gauss-Legendre points integrate
exactly. A split changes one f and one g, and credits that change for all the leaves below it.

Lanes never mix, so the bytes depend on neither the vector width nor the threads.
"""

import numpy as np

from libc.stdint cimport int32_t
from libc.string cimport memset

from fastimpl.backends.cpu.predicting.forest cimport (
    Forest,
    Node,
    Rows,
    Trees,
    aligned,
    goes_right,
    value_at,
)
from fastimpl.runtime.threads cimport run_tasks
from fastimpl.runtime.buffers cimport address


cdef extern from *:
    # Promises that arrays do not overlap, so that loops over several of them vectorise.
    ctypedef double* Lanes "double* restrict"


cdef enum:
    TILE = 64  # rows
    POINTS = 4  # quadrature points in one pass over a tree


cdef struct Effect:
    # What a branch does to three kinds of row: one that left the path at an earlier split on this
    # feature, one that agrees with the branch, and one that turns off the path here.
    double share, agreeing, turning  # f is multiplied by these
    double g_agreeing, g_turning  # g becomes these
    double credit_agreeing, credit_turning  # the factor on f times the change in g


cdef struct Frame:  # a split on the current path; arrays of two are by branch
    double agrees[2][TILE]  # o after the branch
    double above[POINTS][TILE]  # the point's weight times the product of f before this split
    double below[2][POINTS][TILE]  # the sum over leaves of value times the later factors
    double g[POINTS][TILE]  # after the current branch; for pairs only
    Effect effects[2][POINTS]
    double z[2]
    int32_t place, slot, branch
    int32_t earlier  # the frame of the previous split on this feature, or -1
    double padding[4]  # to whole cache lines


cdef struct Job:
    const Trees* trees
    Rows rows
    const int32_t* features  # those that the trees use; a feature's index here is its slot
    const int32_t* slots  # by node
    const double* means  # by node
    const double* rules  # (points, 2): t and weight
    const int32_t* rule_ranges  # (trees, 2)
    Py_ssize_t n_slots, n_sums, n_frames, pitch, scratch_size
    bint pairs, approximate
    char* scratch
    float* result


cdef struct Tile:
    Py_ssize_t width  # rows, rounded up to whole vectors
    Frame* frames
    double* sums  # (n_sums, pitch): each slot, then each pair of slots
    float* x  # (slots, pitch)
    int32_t* latest  # by slot: the frame of its last split on the path, or -1


def node_means(Forest forest):
    """Return the cover-weighted mean of the leaves below each node."""
    cdef double[::1] means = np.empty(len(forest.nodes))
    cdef const Trees* trees = &forest.trees
    cdef Py_ssize_t place, left
    for place in reversed(range(means.shape[0])):
        left = trees.nodes[place].left
        means[place] = trees.nodes[place].value if left == 0 else (
            share(trees, left, 0) * means[left] + share(trees, left, 1) * means[left + 1]
        )
    return np.asarray(means)


cdef inline double share(const Trees* trees, Py_ssize_t left, int branch) noexcept nogil:
    cdef double own = trees.covers[left + branch], other = trees.covers[left + 1 - branch]
    own, other = own if own > 0 else 0, other if other > 0 else 0
    return own / (own + other) if own + other > 0 else 0.5


def explain(Forest forest, block, features, slots, means, rules, rule_ranges, result,
            bint approximate, int n_threads):
    """Fill the features' cells of `result`, which starts at 0 and has four dimensions for pairs.

    `approximate` credits each split on the row's own path with its change in `means`, and no pair.
    """
    cdef Job job
    job.trees, job.rows = &forest.trees, forest.read(block)
    job.features, job.n_slots = <const int32_t*>address(features), len(features)
    job.slots = <const int32_t*>address(slots)
    job.means = <const double*>address(means)
    job.approximate = approximate
    job.rules = <const double*>address(rules)
    job.rule_ranges = <const int32_t*>address(rule_ranges)
    job.result, job.pairs = <float*>address(result), result.ndim == 4
    job.n_sums = job.n_slots * (job.n_slots + 1) // 2 if job.pairs else job.n_slots
    job.n_frames = forest.depths.max(initial=0)
    job.pitch = min(<Py_ssize_t>TILE, (job.rows.count + 7) & -8)
    job.scratch_size = 64 + (
        job.n_frames * sizeof(Frame) + (8 * job.n_sums + 4 * job.n_slots) * job.pitch
        + 4 * job.n_slots
    ) & -64
    cdef Py_ssize_t n_tasks = (job.rows.count + TILE - 1) // TILE * job.trees.n_outputs
    cdef double work = <double>job.rows.count * len(slots)
    n_threads = max(1, min(n_threads, n_tasks))
    scratch = np.empty(n_threads * job.scratch_size + 64, np.uint8)
    job.scratch = <char*>aligned(address(scratch))
    with nogil:
        run_tasks(explain_tile, &job, n_tasks, n_threads, work)


cdef void explain_tile(void* context, Py_ssize_t task, int thread) noexcept nogil:
    """Explain one output for one tile of rows."""
    cdef const Job* job = <Job*>context
    cdef const Trees* trees = job.trees
    cdef Py_ssize_t first = task // trees.n_outputs * TILE, output = task % trees.n_outputs
    cdef Py_ssize_t n_rows = min(<Py_ssize_t>TILE, job.rows.count - first)
    cdef Py_ssize_t slot, row, tree, point, end
    cdef Tile tile
    tile.width = (n_rows + 7) & -8
    tile.frames = <Frame*>(job.scratch + thread * job.scratch_size)
    tile.sums = <double*>(tile.frames + job.n_frames)
    tile.x = <float*>(tile.sums + job.n_sums * job.pitch)
    tile.latest = <int32_t*>(tile.x + job.n_slots * job.pitch)
    memset(tile.sums, 0, <char*>tile.latest - <char*>tile.sums)
    memset(tile.latest, -1, 4 * job.n_slots)
    for row in range(n_rows):
        for slot in range(job.n_slots):
            tile.x[slot * job.pitch + row] = value_at(&job.rows, first + row, job.features[slot])
    for tree in range(trees.count):
        if trees.outputs[tree] != output or trees.depths[tree] == 0:
            continue
        if job.approximate:
            credit_own_paths(job, tile, tree, n_rows)
            continue
        point, end = job.rule_ranges[2 * tree], job.rule_ranges[2 * tree + 1]
        while point < end:
            visit_tree(job, tile, tree, job.rules + 2 * point, min(<Py_ssize_t>POINTS, end - point))
            point += POINTS
    for row in range(n_rows):
        write_row(job, tile.sums + row, (first + row) * trees.n_outputs + output)


cdef inline Py_ssize_t pair_index(const Job* job, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return job.n_slots + max(a, b) * (max(a, b) - 1) // 2 + min(a, b)


cdef void write_row(const Job* job, const double* sums, Py_ssize_t index) noexcept nogil:
    cdef Py_ssize_t size = job.trees.n_features + 1, a, b
    cdef float* line
    cdef double rest, half
    for a in range(job.n_slots):
        line = job.result + (index * size + job.features[a] if job.pairs else index) * size
        rest = sums[a * job.pitch]
        for b in range(job.n_slots if job.pairs else 0):
            if b != a:
                half = 0.5 * sums[pair_index(job, a, b) * job.pitch]
                line[job.features[b]] = <float>half
                rest -= half
        line[job.features[a]] = <float>rest


cdef void credit_own_paths(const Job* job, Tile tile, Py_ssize_t tree,
                           Py_ssize_t n_rows) noexcept nogil:
    cdef Py_ssize_t row, place, child, cell
    cdef const Node* nodes = job.trees.nodes
    for row in range(n_rows):
        place = job.trees.roots[tree]
        while nodes[place].left:
            cell = job.slots[place] * job.pitch + row
            child = nodes[place].left + goes_right(job.trees, nodes + place, tile.x[cell])
            tile.sums[cell] += job.means[child] - job.means[place]
            place = child


cdef void visit_tree(const Job* job, Tile tile, Py_ssize_t tree, const double* rule,
                     Py_ssize_t n_points) noexcept nogil:
    """Credit a tree's splits depth first. A tree may be too deep for recursion, so this loops."""
    cdef Py_ssize_t depth = 0, q, child
    cdef Frame* frame = tile.frames
    cdef Effect* effect
    for q in range(n_points):
        fill(frame.above[q], rule[2 * q + 1], tile.width)
    enter(job, tile, 0, job.trees.roots[tree], rule, n_points)
    while depth >= 0:
        frame = tile.frames + depth
        frame.branch += 1
        if frame.branch == 2:
            leave(job, tile, depth, n_points)
            depth -= 1
            continue
        child = job.trees.nodes[frame.place].left + frame.branch
        if job.trees.nodes[child].left == 0:
            for q in range(n_points):
                fill(frame.below[frame.branch][q], job.trees.nodes[child].value, tile.width)
            continue
        for q in range(n_points):
            effect = &frame.effects[frame.branch][q]
            pass_down(effect[0], frame.agrees[frame.branch], frame.agrees[1 - frame.branch],
                      frame.above[q], frame[1].above[q], tile.width)
            if job.pairs:
                choose(frame.agrees[frame.branch], effect.g_agreeing, effect.g_turning, frame.g[q],
                       tile.width)
        depth += 1
        enter(job, tile, depth, child, rule, n_points)


cdef void enter(const Job* job, Tile tile, Py_ssize_t depth, Py_ssize_t place, const double* rule,
                Py_ssize_t n_points) noexcept nogil:
    """Find which rows agree with each branch of a split, and what the branches do to f and g."""
    cdef Frame* frame = tile.frames + depth
    cdef Node node = job.trees.nodes[place]
    cdef const float* x = tile.x + job.slots[place] * job.pitch
    cdef Py_ssize_t row, q, branch
    cdef double z_before = 1, z, fraction, t, inverse, g_before, missing = node.missing_right
    cdef Frame* earlier = NULL
    cdef Effect* effect
    frame.place, frame.slot, frame.branch = place, job.slots[place], -1
    frame.earlier, tile.latest[frame.slot] = tile.latest[frame.slot], depth
    if node.set_start:
        for row in range(tile.width):
            frame.agrees[1][row] = goes_right(job.trees, &node, x[row])
    else:
        compare(x, node.value, missing, frame.agrees[1], tile.width)
    if frame.earlier < 0:
        for row in range(tile.width & -8):
            frame.agrees[0][row] = 1 - frame.agrees[1][row]
    else:
        earlier = tile.frames + frame.earlier
        z_before = earlier.z[earlier.branch]
        narrow(earlier.agrees[earlier.branch], frame.agrees[0], frame.agrees[1], tile.width)
    for branch in range(2):
        fraction = share(job.trees, node.left, branch)
        z = frame.z[branch] = z_before * fraction
        for q in range(n_points):
            t, effect = rule[2 * q], &frame.effects[branch][q]
            inverse = 1 / (z_before * (1 - t) + t)
            g_before = (1 - z_before) * inverse
            effect.share = fraction
            effect.agreeing, effect.turning = (z * (1 - t) + t) * inverse, z * (1 - t) * inverse
            effect.credit_agreeing = (1 - z) * inverse - effect.agreeing * g_before
            effect.credit_turning = -z * inverse - effect.turning * g_before
            if job.pairs:
                effect.g_agreeing, effect.g_turning = (1 - z) / (z * (1 - t) + t), -1 / (1 - t)


cdef void leave(const Job* job, Tile tile, Py_ssize_t depth, Py_ssize_t n_points) noexcept nogil:
    """Credit a split whose two subtrees are summed, and hand their total to its parent."""
    cdef Frame* frame = tile.frames + depth
    cdef Frame* parent = frame - min(depth, 1)
    cdef Frame* other
    cdef double unused[TILE]
    cdef double* sums
    cdef Py_ssize_t q, ancestor
    for q in range(n_points):
        # `above` is not needed again, and becomes the credit.
        pass_up(frame.effects[0][q], frame.effects[1][q], frame.agrees[0], frame.agrees[1],
                frame.below[0][q], frame.below[1][q], frame.above[q],
                &parent.below[parent.branch][q][0] if depth else &unused[0],
                tile.sums + frame.slot * job.pitch, tile.width)
    for ancestor in range(depth if job.pairs else 0):
        other = tile.frames + ancestor
        if tile.latest[other.slot] == ancestor:
            sums = tile.sums + pair_index(job, frame.slot, other.slot) * job.pitch
            for q in range(n_points):
                add_product(frame.above[q], other.g[q], sums, tile.width)
    tile.latest[frame.slot] = frame.earlier


cdef inline void fill(Lanes target, double value, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(width & -8):
        target[row] = value


cdef inline void compare(const float* x, double threshold, double missing, Lanes right,
                         Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t row
    cdef double value
    for row in range(width & -8):
        value = x[row]
        right[row] = 1.0 if value >= threshold else 0.0 if value < threshold else missing


cdef inline void narrow(Lanes before, Lanes left, Lanes right, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(width & -8):
        right[row] *= before[row]
        left[row] = before[row] - right[row]


cdef inline void choose(Lanes flags, double yes, double no, Lanes target,
                        Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(width & -8):
        target[row] = yes if flags[row] != 0 else no


cdef inline void add_product(Lanes a, Lanes b, Lanes sums, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(width & -8):
        sums[row] += a[row] * b[row]


cdef inline double by_state(double agrees, double turns, double if_agrees, double if_turns,
                            double otherwise) noexcept nogil:
    otherwise = if_turns if turns != 0 else otherwise
    return if_agrees if agrees != 0 else otherwise


cdef inline void pass_down(Effect effect, Lanes agrees, Lanes turns, Lanes above, Lanes result,
                           Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(width & -8):
        result[row] = above[row] * by_state(
            agrees[row], turns[row], effect.agreeing, effect.turning, effect.share
        )


cdef inline void pass_up(Effect left, Effect right, Lanes lefts, Lanes rights,
                         Lanes below_left, Lanes below_right, Lanes above, Lanes total, Lanes sums,
                         Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t row
    cdef double on_left, on_right
    for row in range(width & -8):
        on_left, on_right = lefts[row], rights[row]
        total[row] = (
            below_left[row] * by_state(on_left, on_right, left.agreeing, left.turning, left.share)
            + below_right[row]
            * by_state(on_right, on_left, right.agreeing, right.turning, right.share)
        )
        above[row] *= (
            below_left[row]
            * by_state(on_left, on_right, left.credit_agreeing, left.credit_turning, 0)
            + below_right[row]
            * by_state(on_right, on_left, right.credit_agreeing, right.credit_turning, 0)
        )
        sums[row] += above[row]
