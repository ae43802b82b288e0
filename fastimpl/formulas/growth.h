/* How a tree grows: see "Growth" in docs/arithmetic.md. The structs mirror backends/records.py.
 *
 * A grower expands a split by making its two children, and may do so in any order. Splits are then
 * accepted one at a time, in the order that the rules fix. A split that is expanded but never
 * accepted leaves no trace in the tree. */
#ifndef LS_GROWTH_H
#define LS_GROWTH_H
#include "gain.h"

#define LS_UNLIMITED 2147483647

/* `max_delta_step` is infinite, and the two maxima are LS_UNLIMITED, where they set no limit. */
typedef struct {
    double gamma, shrinkage, max_delta_step;
    int max_depth, max_leaves, leafwise, unused;
} Limits;

/* A node of the growing tree, kept in an array by id. `split.left` is 0 until it is expanded. */
typedef struct {
    Node node;
    Split split;
    double gain;
    u64 key; /* for drawing the node's columns */
    int depth, can_split;
    int place;   /* its number in the finished tree, or -1 until its parent's split is accepted */
    int urgency; /* a grower's own estimate of how soon its split will be accepted */
} Branch;

LS_FN Branch ls_branch(Limits limits, Node node, int depth, u64 key) {
    Branch branch = {node, {0, 0, LS_NO_SPLIT, node.id, 0, -1, 0, 0, 0}, 0.0, key, depth, 0, -1, 0};
    branch.node.may_have_grandchildren = depth + 1 < limits.max_depth;
    return branch;
}

LS_FN Branch ls_root(Limits limits, i64 grad, i64 hess, i64 squares, u64 key) {
    double bound = limits.max_delta_step;
    Node node = {grad, hess, squares, hess, -bound, bound, 0, -1, 0, 0};
    return ls_branch(limits, node, 0, key);
}

/* The left (0) or right (1) child of a parent whose `split.left` has been set. */
LS_FN Branch ls_child_branch(Rules rules, Limits limits, Branch parent, int monotone, int side) {
    Node node = ls_child(rules, parent.node, parent.split, monotone, side);
    node.id = parent.split.left + side;
    node.parent = parent.node.id;
    return ls_branch(limits, node, parent.depth + 1, ls_random(parent.key, side));
}

LS_FN double ls_node_weight(Rules rules, Node node) {
    return ls_weight(rules, node.grad, node.hess, node.lower, node.upper);
}

LS_FN float ls_leaf_value(Rules rules, Limits limits, Node node) {
    return ls_saturate(ls_node_weight(rules, node) * limits.shrinkage);
}

/* Gives a branch its best split. The gain must reach gamma, and be more than rounding noise. */
LS_FN void ls_judge(Rules rules, Limits limits, LS_GLOBAL Branch *branch, Split split) {
    Node node = branch->node;
    double gain = split.score - ls_score(rules, node.grad, node.hess, ls_node_weight(rules, node));
    split.node = node.id;
    split.left = 0;
    branch->split = split;
    branch->gain = gain;
    branch->can_split = split.feature >= 0 && gain >= limits.gamma
                     && gain > fabs(split.score) / 1099511627776.0;
}

LS_FN int ls_is_accepted(LS_GLOBAL const Branch *branches, int id) {
    return branches[id].split.left && branches[branches[id].split.left].place >= 0;
}

/* The splits that wait to be accepted form a binary heap, which needs room for every branch. */
typedef struct { double priority; int place, id; } Waiting;
typedef struct { int n_waiting, n_places; } Queue;

LS_FN int ls_precedes(Waiting a, Waiting b) {
    return a.priority > b.priority || (a.priority == b.priority && a.place < b.place);
}

/* `size` is from before the call, here and in ls_pop. */
LS_FN void ls_push(LS_GLOBAL Waiting *heap, int size, Waiting entry) {
    while (size && ls_precedes(entry, heap[(size - 1) / 2])) {
        heap[size] = heap[(size - 1) / 2];
        size = (size - 1) / 2;
    }
    heap[size] = entry;
}

/* Moves the first entry to just past the end of the smaller heap. */
LS_FN void ls_pop(LS_GLOBAL Waiting *heap, int size) {
    Waiting first = heap[0];
    int gap = 0;
    size -= 1;
    while (2 * gap + 1 < size) {
        int child = 2 * gap + 1;
        child += child + 1 < size && ls_precedes(heap[child + 1], heap[child]);
        heap[gap] = heap[child];
        gap = child;
    }
    ls_push(heap, gap, heap[size]);
    heap[size] = first;
}

/* Gives a branch the next place in the tree, and queues its split. */
LS_FN Queue ls_admit(Limits limits, LS_GLOBAL Branch *branches, LS_GLOBAL Waiting *heap,
                     Queue queue, int id) {
    Waiting entry = {limits.leafwise ? branches[id].gain : 0.0, queue.n_places++, id};
    branches[id].place = entry.place;
    if (branches[id].can_split) ls_push(heap, queue.n_waiting++, entry);
    return queue;
}

LS_FN int ls_splits_left(Limits limits, Queue queue) {
    return limits.max_leaves - 1 - queue.n_places / 2;
}

LS_FN int ls_is_grown(Limits limits, Queue queue) {
    return !queue.n_waiting || !ls_splits_left(limits, queue);
}

/* Accepts splits until the tree is grown, or until the next one, heap[0], has yet to be expanded.
 * Start with a queue of zeros. Every branch must already have been judged, if it ever will be. */
LS_FN Queue ls_accept(Limits limits, LS_GLOBAL Branch *branches, LS_GLOBAL Waiting *heap,
                      Queue queue) {
    if (!queue.n_places) queue = ls_admit(limits, branches, heap, queue, 0);
    while (!ls_is_grown(limits, queue)) {
        int left = branches[heap[0].id].split.left;
        if (!left) break;
        ls_pop(heap, queue.n_waiting--);
        queue = ls_admit(limits, branches, heap, queue, left);
        queue = ls_admit(limits, branches, heap, queue, left + 1);
    }
    return queue;
}

/* What a grown tree adds to the rows of a branch, which may lie below one of its leaves. */
LS_FN float ls_branch_value(Rules rules, Limits limits, LS_GLOBAL const Branch *branches, int id) {
    while (branches[id].place < 0) id = branches[id].node.parent;
    return ls_leaf_value(rules, limits, branches[id].node);
}

#endif
