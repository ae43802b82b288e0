/* What a device knows of the trees that it is growing. workspace.py allocates all of it.
 *
 * Trees that grow together share their launches. Each array then holds an equal stretch for each
 * tree, and group g works on tree g % n_trees. */
#ifndef TREES_H
#define TREES_H
#include "growth.h"
#include "rows.h"

#define GROWING 0
#define GROWN 1
#define OUT_OF_ROOM 2
#define NOT_FINITE 3

/* The ids of the nodes that a step works on. They are the root, or pairs of siblings. */
typedef struct { int first, count; } Batch;

typedef struct {
    Rules rules;
    Limits limits;
    double subsample, depth_fraction, node_fraction;
    u64 row_key, root_key, depth_key;
    Batch batch, judged;
    Queue queue;
    int output, status, n_steps, n_branches, n_pending, n_free, n_kept, unused;
} Growth;

/* A tree has room for `capacity` nodes, and a pool of `n_slots` histograms. */
#define SIZES_PARAMETERS i64 n_trees, i64 n_rows, i64 n_features, i64 n_cells, i64 capacity, \
    i64 n_slots
#define TREE ((int)GROUP % (int)n_trees)
#define TREE_GROUP ((int)GROUP / (int)n_trees)
#define TREE_GROUPS ((int)N_GROUPS / (int)n_trees)

typedef struct ALIGNED(8) { int grad, hess; } Fixed;

/* A node's rows lie from `begin` to `end` of the row list, in any order. Its histogram is wanted
 * unless `slot` is -1. Siblings whose parent's histogram was kept, in `other`, share one `slot`. */
typedef struct ALIGNED(16) { int begin, end, slot, other; } Job;

/* A node's job once its rows are known. The smaller sibling is summed into `slot`, and has an
 * `other` of -1. The larger one's histogram is what `slot` holds, less what `other` holds. */
LS_FN Job settled(LS_GLOBAL const Job *jobs, int id) {
    Job job = jobs[id];
    if (job.other < 0) return job;
    Job sibling = jobs[id & 1 ? id + 1 : id - 1];
    int is_larger = job.end - job.begin > sibling.end - sibling.begin - (id & 1);
    Job own = {job.begin, job.end, is_larger ? job.other : job.slot, is_larger ? job.slot : -1};
    return own;
}

/* Children start empty, at the two ends of their parent's rows, and grow towards each other. */
LS_FN void open_children(IN(i64) indptr, IN(u32) fields, Split split, int left_slot,
                         int right_slot, int parent_slot, OUT(Job) jobs, OUT(Route) routes) {
    int begin = jobs[split.node].begin, end = jobs[split.node].end;
    Job left = {begin, begin, left_slot, parent_slot}, right = {end, end, right_slot, parent_slot};
    jobs[split.left] = left;
    jobs[split.left + 1] = right;
    routes[split.node] = route_of(indptr, fields, split);
    routes[split.left] = routes[split.left + 1] = leaf_route();
}

#endif
