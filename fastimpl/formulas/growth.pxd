from libc.stdint cimport int64_t, uint64_t

from fastimpl.formulas.gain cimport Node, Rules, Split


cdef extern from "growth.h" nogil:
    const int LS_UNLIMITED

    ctypedef struct Limits:
        double gamma, shrinkage, max_delta_step
        int max_depth, max_leaves, leafwise, unused

    ctypedef struct Branch:
        Node node
        Split split
        double gain
        uint64_t key
        int depth, can_split, place, urgency

    ctypedef struct Waiting:
        double priority
        int place, id

    ctypedef struct Queue:
        int n_waiting, n_places

    Branch ls_root(Limits limits, int64_t grad, int64_t hess, int64_t squares, uint64_t key)
    Branch ls_child_branch(Rules rules, Limits limits, Branch parent, int monotone, int side)
    double ls_node_weight(Rules rules, Node node)
    float ls_leaf_value(Rules rules, Limits limits, Node node)
    void ls_judge(Rules rules, Limits limits, Branch* branch, Split split)
    bint ls_is_accepted(const Branch* branches, int id)
    void ls_push(Waiting* heap, int size, Waiting entry)
    void ls_pop(Waiting* heap, int size)
    int ls_splits_left(Limits limits, Queue queue)
    bint ls_is_grown(Limits limits, Queue queue)
    Queue ls_accept(Limits limits, Branch* branches, Waiting* heap, Queue queue)
    float ls_branch_value(Rules rules, Limits limits, const Branch* branches, int id)
