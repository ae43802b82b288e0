/* Which rows are in which node.
 *
 * `nodes` holds each row's node, or -1 for a row that adds nothing to any histogram. Every kernel
 * here takes the rows in order, so it reads the bins in order too. */
#include "trees.h"

#define RUN (MOVE_TILE / THREADS)
#define CLEARED_AT_ONCE (4 * THREADS)

/* Clears the slots that a batch will be summed into, as group `group` of `n_groups`. */
LS_FN void clear_slots(OUT(Job) jobs, Batch batch, i64 n_cells, OUT(Pair) pool, int group,
                       int n_groups) {
    i64 n_pieces = divide_up(n_cells, CLEARED_AT_ONCE);
    for (i64 item = group; item < batch.count * n_pieces; item += n_groups) {
        int id = batch.first + (int)(item / n_pieces), slot = jobs[id].slot;
        if (slot < 0 || (jobs[id].other >= 0 && id & 1)) continue;
        i64 first = item % n_pieces * CLEARED_AT_ONCE;
        for (i64 cell = first + THREAD; cell < smaller(first + CLEARED_AT_ONCE, n_cells);
             cell += THREADS)
            pool[slot * n_cells + cell] = pair(0, 0);
    }
}

/* Rounds the gradients, zeroes those of unsampled rows, and sums them into the root. */
KERNEL(start_rows, THREADS)(SIZES_PARAMETERS, IN(Growth) trees, IN(float) grad, IN(float) hess,
                            IN(float) weights, i64 weighted, i64 first_row, i64 wants_squares,
                            OUT(Fixed) fixed, OUT(int) nodes, OUT(u32) rows, OUT(Branch) branches,
                            OUT(Job) jobs, OUT(Pair) pool) {
    SHARED Pair room[SCAN_ROOM(THREADS)];
    Growth tree = trees[TREE];
    if (tree.status != GROWING) return;
    double grad_scale = 1.0 / tree.rules.grad_unit, hess_scale = 1.0 / tree.rules.hess_unit;
    i64 own = TREE * n_rows, output = tree.output * n_rows;
    Pair sum = pair(0, 0);
    i64 squares = 0;
    for (i64 row = TREE_GROUP * THREADS + THREAD; row < n_rows; row += TREE_GROUPS * THREADS) {
        Fixed rounded = {0, 0};
        if (tree.subsample >= 1.0 || ls_uniform(tree.row_key, first_row + row) < tree.subsample) {
            double weight = weighted ? weights[row] : 1.0f;
            rounded.grad = ls_fixed_gradient(grad[output + row] * weight, grad_scale);
            rounded.hess = ls_fixed_hessian(hess[output + row] * weight, hess_scale);
            if (wants_squares) squares += ls_fixed_square(rounded.grad, weight);
        }
        fixed[own + row] = rounded;
        nodes[own + row] = rounded.grad | rounded.hess ? 0 : -1;
        rows[own + row] = (u32)row;
        sum = plus(sum, pair(rounded.grad, rounded.hess));
    }
    sum = scan_group(room, THREADS, sum).total;
    if (THREAD == 0) add_global(&branches[TREE * capacity].node.grad, sum.first);
    if (THREAD == 1) add_global(&branches[TREE * capacity].node.hess, sum.second);
    if (wants_squares) {
        squares = scan_group(room, THREADS, pair(squares, 0)).total.first;
        if (THREAD == 0) add_global(&branches[TREE * capacity].node.tree_squares, squares);
        if (THREAD == 1) add_global(&branches[TREE * capacity].node.tree_hess, sum.second);
    }
    if (n_slots)
        clear_slots(jobs + TREE * capacity, tree.batch, n_cells, pool + TREE * n_slots * n_cells,
                    TREE_GROUP, TREE_GROUPS);
}

/* Moves the rows of the batch's parents to their children, and lists each child's rows. A tile
 * counts its rows in shared memory, then claims that much of each child's list. Sums are integers,
 * so the order in which tiles arrive changes nothing. */
KERNEL(move_rows, THREADS)(SIZES_PARAMETERS, IN(Growth) trees, BINS_PARAMETERS, IN(Route) routes,
                           IN(int) levels, i64 max_levels, OUT(int) nodes, OUT(u32) rows,
                           OUT(Job) jobs, OUT(Pair) pool) {
    SHARED u32 places[MOST_JOBS];
    Batch batch = trees[TREE].batch;
    if (!batch.count) return;
    routes += TREE * capacity;
    levels += TREE * capacity * max_levels;
    jobs += TREE * capacity;
    nodes += TREE * n_rows;
    rows += TREE * n_rows;
    clear_slots(jobs, batch, n_cells, pool + TREE * n_slots * n_cells, TREE_GROUP, TREE_GROUPS);
    i64 first = (i64)TREE_GROUP * MOVE_TILE;
    if (first >= n_rows) return;
    for (int child = THREAD; child < batch.count; child += THREADS) places[child] = 0;
    BARRIER();

    /* Three loops, so that all of a thread's loads of one kind are under way together. */
    int node[RUN];
    u32 word[RUN], rank[RUN];
    first += THREAD;
#pragma unroll
    for (int k = 0; k < RUN; k++)
        node[k] = first + k * THREADS < n_rows ? nodes[first + k * THREADS] : -1;
#pragma unroll
    for (int k = 0; k < RUN; k++) {
        Route route = routes[node[k] < 0 ? 0 : node[k]];
        if (route.left < batch.first || route.left >= batch.first + batch.count) node[k] = -1;
        word[k] =
            node[k] < 0 ? 0 : word_of(BINS, route.field_and_default_left, first + k * THREADS);
    }
#pragma unroll
    for (int k = 0; k < RUN; k++) {
        if (node[k] < 0) continue;
        nodes[first + k * THREADS] = node[k] =
            child_of(routes[node[k]], levels, is_sparse, word[k]);
        rank[k] = add_shared(places + node[k] - batch.first, 1);
    }
    BARRIER();
    for (int child = THREAD; child < batch.count; child += THREADS) {
        int count = (int)places[child];
        OUT(Job) job = jobs + batch.first + child;
        if (!count) continue;
        int before = count_global(child & 1 ? &job->begin : &job->end, child & 1 ? -count : count);
        places[child] = (u32)(child & 1 ? before - count : before);
    }
    BARRIER();
#pragma unroll
    for (int k = 0; k < RUN; k++)
        if (node[k] >= 0)
            rows[places[node[k] - batch.first] + rank[k]] = (u32)(first + k * THREADS);
}

/* Adds the trees' values to the margins, in order. A tree that grew on these rows takes each row
 * on from its node. Any other tree is given alone, with its output. */
KERNEL(add_trees, THREADS)(i64 n_trees, i64 n_rows, i64 capacity, IN(Growth) trees, IN(int) nodes,
                           i64 given_output, BINS_PARAMETERS, IN(Route) routes, IN(int) levels,
                           i64 max_levels, IN(float) values, OUT(float) margins) {
    FOR_EACH(row, n_rows) {
        LS_IN_ORDER for (i64 t = 0; t < n_trees; t++) {
            int node = given_output < 0 ? (int)larger(nodes[t * n_rows + row], 0) : 0;
            for (Route route = routes[t * capacity + node]; route.left;
                 route = routes[t * capacity + node]) {
                u32 word = word_of(BINS, route.field_and_default_left, row);
                node = child_of(route, levels + t * capacity * max_levels, is_sparse, word);
            }
            i64 output = given_output < 0 ? trees[t].output : given_output;
            margins[output * n_rows + row] += values[t * capacity + node];
        }
    }
}

/* The kernels below serve a tree that the host directs. `splits` is by node id. */
KERNEL(set_routes, THREADS)(IN(Split) splits, i64 n_nodes, IN(i64) indptr, IN(u32) fields,
                            OUT(Route) routes) {
    FOR_EACH(id, n_nodes)
        routes[id] = splits[id].left ? route_of(indptr, fields, splits[id]) : leaf_route();
}

/* The children's ids must follow one another, in the order of the splits. */
KERNEL(open_splits, THREADS)(IN(Split) splits, i64 n_splits, IN(i64) indptr, IN(u32) fields,
                             OUT(Growth) tree, OUT(Job) jobs, OUT(Route) routes) {
    FOR_EACH(i, n_splits) {
        open_children(indptr, fields, splits[i], -1, -1, -1, jobs, routes);
        Batch batch = {splits[i].left, 2 * (int)n_splits};
        if (i == 0) tree->batch = batch;
    }
}

/* Makes a batch in which job i sums the histogram of node `ids[i]` into slot i. */
KERNEL(open_histograms, THREADS)(IN(int) ids, i64 n_ids, IN(Job) jobs, i64 n_cells,
                                 OUT(Growth) tree, OUT(Job) wanted, OUT(Pair) pool) {
    FOR_EACH(i, n_ids * n_cells) pool[i] = pair(0, 0);
    FOR_EACH(i, n_ids) {
        Job job = {jobs[ids[i]].begin, jobs[ids[i]].end, (int)i, -1};
        Batch batch = {0, (int)n_ids};
        wanted[i] = job;
        if (i == 0) tree->batch = batch;
    }
}
