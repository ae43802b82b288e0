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


cdef extern from "lanes.h" nogil:
    enum: DOUBLES
    ctypedef double Doubles
    ctypedef int Conditions
    Doubles repeated(double x)
    Doubles widen(const float* source)
    Conditions is_set(Doubles flags)
    Conditions at_least(Doubles a, Doubles b)
    Conditions is_missing(Doubles a)
    Doubles where(Conditions condition, Doubles yes, Doubles no)


cdef enum:
    TILE = 64  # rows
    VECTORS = TILE // DOUBLES
    POINTS = 4  # quadrature points in one pass over a tree


cdef struct Effect:
    # What a branch does, at each point, to three kinds of row: one that left the path at an earlier
    # split on this feature, one that agrees with the branch, and one that turns off the path here.
    double share  # f is multiplied by these three
    double[POINTS] agreeing, turning
    double[POINTS] g_agreeing, g_turning  # g becomes these
    double[POINTS] credit_agreeing, credit_turning  # the factor on f times the change in g


cdef struct Frame:  # a split on the current path; arrays of two are by branch
    Doubles agrees[2][VECTORS]  # o after the branch
    Doubles above[POINTS][VECTORS]  # the point's weight times the product of f before this split
    Doubles below[2][POINTS][VECTORS]  # the sum over leaves of value times the later factors
    Doubles g[POINTS][VECTORS]  # after the current branch; for pairs only
    Effect effects[2]
    double z[2]
    int32_t place, slot, branch
    int32_t earlier  # the frame of the previous split on this feature, or -1
    double padding[2]  # to whole cache lines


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
    Py_ssize_t width  # vectors of rows
    Frame* frames
    double* sums  # (n_sums, pitch): each slot, then each pair of slots
    float* x  # (slots, pitch)
    int32_t* latest  # by slot: the frame of its last split on the path, or -1


# Functions that take a `Size` are compiled twice. For one vector of rows, their loops vanish.
cdef struct OneVector:
    char unused


cdef struct SeveralVectors:
    char unused


ctypedef fused Size:
    OneVector
    SeveralVectors


cdef inline Py_ssize_t width_of(Size* size, Tile tile) noexcept nogil:
    if Size is OneVector:
        return 1
    else:
        return tile.width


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
    cdef Py_ssize_t slot, row, tree, point, end, n_points
    cdef const double* rule
    cdef Tile tile
    tile.width = (n_rows + DOUBLES - 1) // DOUBLES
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
            rule, n_points = job.rules + 2 * point, min(<Py_ssize_t>POINTS, end - point)
            if tile.width == 1:
                visit_tree(<OneVector*>NULL, job, tile, tree, rule, n_points)
            else:
                visit_tree(<SeveralVectors*>NULL, job, tile, tree, rule, n_points)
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


cdef void visit_tree(Size* size, const Job* job, Tile tile, Py_ssize_t tree, const double* rule,
                     Py_ssize_t n_points) noexcept nogil:
    """Credit a tree's splits depth first. A tree may be too deep for recursion, so this loops."""
    cdef Py_ssize_t depth = 0, width = width_of(size, tile), q, child
    cdef double[POINTS] points
    cdef Frame* frame = tile.frames
    cdef Effect* effect
    for q in range(n_points):
        fill(frame.above[q], rule[2 * q + 1], width)
    for q in range(POINTS):
        points[q] = rule[2 * min(q, n_points - 1)]
    enter(size, job, tile, 0, job.trees.roots[tree], points)
    while depth >= 0:
        frame = tile.frames + depth
        frame.branch += 1
        if frame.branch == 2:
            leave(size, job, tile, depth, n_points)
            depth -= 1
            continue
        child = job.trees.nodes[frame.place].left + frame.branch
        if job.trees.nodes[child].left == 0:
            for q in range(n_points):
                fill(frame.below[frame.branch][q], job.trees.nodes[child].value, width)
            continue
        effect = &frame.effects[frame.branch]
        for q in range(n_points):
            pass_down(effect, q, frame.agrees[frame.branch], frame.agrees[1 - frame.branch],
                      frame.above[q], frame[1].above[q], width)
            if job.pairs:
                choose(frame.agrees[frame.branch], effect.g_agreeing[q], effect.g_turning[q],
                       frame.g[q], width)
        depth += 1
        enter(size, job, tile, depth, child, points)


cdef inline void enter(Size* size, const Job* job, Tile tile, Py_ssize_t depth, Py_ssize_t place,
                       const double* points) noexcept nogil:
    """Find which rows agree with each branch of a split, and what the branches do to f and g."""
    cdef Frame* frame = tile.frames + depth
    cdef Node node = job.trees.nodes[place]
    cdef const float* x = tile.x + job.slots[place] * job.pitch
    cdef Py_ssize_t width = width_of(size, tile), row, branch
    cdef double z_before = 1, missing = node.missing_right
    cdef Frame* earlier = NULL
    cdef Effect* effect
    frame.place, frame.slot, frame.branch = place, job.slots[place], -1
    frame.earlier, tile.latest[frame.slot] = tile.latest[frame.slot], depth
    if node.set_start:
        for row in range(width * DOUBLES):
            (<double*>frame.agrees[1])[row] = goes_right(job.trees, &node, x[row])
    else:
        compare(x, node.value, missing, frame.agrees[1], width)
    if frame.earlier < 0:
        for row in range(width):
            frame.agrees[0][row] = repeated(1) - frame.agrees[1][row]
    else:
        earlier = tile.frames + frame.earlier
        z_before = earlier.z[earlier.branch]
        narrow(earlier.agrees[earlier.branch], frame.agrees[0], frame.agrees[1], width)
    for branch in range(2):
        effect = &frame.effects[branch]
        effect.share = share(job.trees, node.left, branch)
        frame.z[branch] = z_before * effect.share
    find_effects(frame, z_before, points, job.pairs)


cdef inline void find_effects(Frame* frame, double z_before, const double* points,
                              bint pairs) noexcept nogil:
    cdef double[POINTS] ts, inverses
    cdef double z, t, g_before
    cdef Effect* effect
    cdef Py_ssize_t branch, q
    for q in range(POINTS):
        ts[q] = points[q]
        inverses[q] = 1 / (z_before * (1 - ts[q]) + ts[q])
    for branch in range(2):
        z, effect = frame.z[branch], &frame.effects[branch]
        for q in range(POINTS):
            t, g_before = ts[q], (1 - z_before) * inverses[q]
            effect.agreeing[q] = (z * (1 - t) + t) * inverses[q]
            effect.turning[q] = z * (1 - t) * inverses[q]
            effect.credit_agreeing[q] = (1 - z) * inverses[q] - effect.agreeing[q] * g_before
            effect.credit_turning[q] = -z * inverses[q] - effect.turning[q] * g_before
        for q in range(POINTS if pairs else 0):
            t = ts[q]
            effect.g_agreeing[q], effect.g_turning[q] = (1 - z) / (z * (1 - t) + t), -1 / (1 - t)


cdef inline void leave(Size* size, const Job* job, Tile tile, Py_ssize_t depth,
                       Py_ssize_t n_points) noexcept nogil:
    """Credit a split whose two subtrees are summed, and hand their total to its parent."""
    cdef Frame* frame = tile.frames + depth
    cdef Frame* parent = frame - min(depth, 1)
    cdef Frame* other
    cdef Doubles unused[VECTORS]
    cdef Doubles* sums
    cdef Py_ssize_t width = width_of(size, tile), q, ancestor
    for q in range(n_points):
        # `above` is not needed again, and becomes the credit.
        pass_up(frame.effects, q, frame.agrees[0], frame.agrees[1],
                frame.below[0][q], frame.below[1][q], frame.above[q],
                &parent.below[parent.branch][q][0] if depth else &unused[0],
                <Doubles*>(tile.sums + frame.slot * job.pitch), width)
    for ancestor in range(depth if job.pairs else 0):
        other = tile.frames + ancestor
        if tile.latest[other.slot] == ancestor:
            sums = <Doubles*>(tile.sums + pair_index(job, frame.slot, other.slot) * job.pitch)
            for q in range(n_points):
                add_product(frame.above[q], other.g[q], sums, width)
    tile.latest[frame.slot] = frame.earlier


cdef inline void fill(Doubles* target, double value, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(width):
        target[i] = repeated(value)


cdef inline void compare(const float* x, double threshold, double missing, Doubles* right,
                         Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i
    cdef Doubles values
    for i in range(width):
        values = widen(x + i * DOUBLES)
        right[i] = where(at_least(values, repeated(threshold)), repeated(1),
                         where(is_missing(values), repeated(missing), repeated(0)))


cdef inline void narrow(const Doubles* before, Doubles* left, Doubles* right,
                        Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(width):
        right[i] *= before[i]
        left[i] = before[i] - right[i]


cdef inline void choose(const Doubles* flags, double yes, double no, Doubles* target,
                        Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(width):
        target[i] = where(is_set(flags[i]), repeated(yes), repeated(no))


cdef inline void add_product(const Doubles* a, const Doubles* b, Doubles* sums,
                             Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(width):
        sums[i] += a[i] * b[i]


cdef inline Doubles by_state(Conditions agrees, Conditions turns,
                             const double* choices) noexcept nogil:
    """Return the first choice for a row that agrees, the second if it turns, or else the third."""
    return where(agrees, repeated(choices[0]),
                 where(turns, repeated(choices[1]), repeated(choices[2])))


cdef inline void pass_down(const Effect* effect, Py_ssize_t q, const Doubles* agrees,
                           const Doubles* turns, const Doubles* above, Doubles* result,
                           Py_ssize_t width) noexcept nogil:
    cdef double[3] factors = [effect.agreeing[q], effect.turning[q], effect.share]
    cdef Py_ssize_t i
    for i in range(width):
        result[i] = above[i] * by_state(is_set(agrees[i]), is_set(turns[i]), factors)


cdef inline void pass_up(const Effect* effects, Py_ssize_t q, const Doubles* lefts,
                         const Doubles* rights, const Doubles* below_left,
                         const Doubles* below_right, Doubles* above, Doubles* total, Doubles* sums,
                         Py_ssize_t width) noexcept nogil:
    cdef const Effect* left = effects
    cdef const Effect* right = effects + 1
    cdef double[3] left_factors = [left.agreeing[q], left.turning[q], left.share]
    cdef double[3] right_factors = [right.agreeing[q], right.turning[q], right.share]
    cdef double[3] left_credits = [left.credit_agreeing[q], left.credit_turning[q], 0]
    cdef double[3] right_credits = [right.credit_agreeing[q], right.credit_turning[q], 0]
    cdef Py_ssize_t i
    cdef Conditions on_left, on_right
    cdef Doubles from_left, from_right, credit
    for i in range(width):
        on_left, on_right = is_set(lefts[i]), is_set(rights[i])
        from_left, from_right = below_left[i], below_right[i]
        total[i] = (
            from_left * by_state(on_left, on_right, left_factors)
            + from_right * by_state(on_right, on_left, right_factors)
        )
        above[i] = credit = above[i] * (
            from_left * by_state(on_left, on_right, left_credits)
            + from_right * by_state(on_right, on_left, right_credits)
        )
        sums[i] += credit
