# Finding the best split in one feature's histogram, and a class that keeps each node's best so far.

cdef enum:
    FEW_BINS = 24
    THRESHOLDS_PER_RUN = 64  # thresholds that one vectorised test can rule out together


ctypedef struct Level:
    double weight
    int32_t bin, cell


ctypedef struct Search:  # one for each thread
    Rules rules
    double score_scale, ridge, lightest  # 1, lambda and the least Hessian, in fixed-point units
    const int64_t* indptr
    const uint8_t* categorical
    const int8_t* monotone
    const Node* nodes
    const uint8_t* allowed  # (nodes, features) with a stride that is 0 for the tree's one mask
    Py_ssize_t allowed_stride, max_levels
    bint has_missing  # whether the node has missing values in the feature being scanned
    Split* best
    int32_t* levels
    int64_t* grad_below  # This and the rest are scratch, sized for the feature with most bins.
    int64_t* hess_below  # follows grad_below, so that sorting can use both as one
    double* bounds
    Level* order  # twice as long as the others


cdef inline bint beats(double score, int feature, const Split* best) noexcept nogil:
    return score > best.score or (score == best.score and feature < best.feature)


cdef inline double bar_for(const Search* s, double score) noexcept nogil:
    """Return what an upper bound must reach for its split to have a chance against `score`."""
    # The allowance is far above the rounding error of a bound or a score.
    return max(score, 0.0) * s.score_scale * (1 - 1e-9)


cdef inline void scan_run(Search* s, Py_ssize_t index, int feature, Py_ssize_t first, int count,
                          const int32_t* bins, Cell left, bint default_left) noexcept nogil:
    """Try `count` thresholds from `first`, with the sums `left` added to the lower bins.

    The score without alpha, bounds or monotonicity is never below the true one and is cheap in
    vectors. Only thresholds that it cannot rule out get the exact formula.
    """
    cdef const Node* node = s.nodes + index
    cdef Split* best = s.best + index
    cdef const int64_t* grad = s.grad_below + first
    cdef const int64_t* hess = s.hess_below + first
    cdef double* bounds = s.bounds
    cdef Cell right = Cell(node.grad - left.grad, node.hess - left.hess)
    cdef double ridge = s.ridge, lightest = s.lightest
    cdef double gl, hl, gr, hr, above, score, bar = bar_for(s, best.score)
    cdef int64_t n_hopeful = 0, highest = 0
    cdef uint64_t hopeful = 0
    cdef Py_ssize_t i, bin
    for i in range(count):
        gl, hl = ls_to_double(left.grad + grad[i]), ls_to_double(left.hess + hess[i])
        gr, hr = ls_to_double(right.grad - grad[i]), ls_to_double(right.hess - hess[i])
        above = gl * gl * (hr + ridge) + gr * gr * (hl + ridge)
        n_hopeful += (min(hl, hr) >= lightest) & (above >= bar * ((hl + ridge) * (hr + ridge)))
    if n_hopeful == 0:
        return

    for i in range(count):
        gl, hl = ls_to_double(left.grad + grad[i]), ls_to_double(left.hess + hess[i])
        gr, hr = ls_to_double(right.grad - grad[i]), ls_to_double(right.hess - hess[i])
        above = (gl * gl * (hr + ridge) + gr * gr * (hl + ridge)) / ((hl + ridge) * (hr + ridge))
        bounds[i] = above if min(hl, hr) >= lightest else -1.0
        # Positive floats order like their bits, and the lowest bits can carry the index.
        highest = max(highest, <int64_t>ls_bits(bounds[i]) & -THRESHOLDS_PER_RUN | i)
    i = highest & (THRESHOLDS_PER_RUN - 1)
    bar = max(bar, bar_for(s, ls_split_score(
        s.rules, node[0], left.grad + grad[i], left.hess + hess[i], s.monotone[feature])))
    for i in range(count):
        hopeful |= <uint64_t>(bounds[i] >= bar) << i
    while hopeful:
        i = lowest_bit(hopeful)
        hopeful &= hopeful - 1
        if i and grad[i] == grad[i - 1] and hess[i] == hess[i - 1]:  # an empty bin ties, and loses
            continue
        score = ls_split_score(
            s.rules, node[0], left.grad + grad[i], left.hess + hess[i], s.monotone[feature])
        if beats(score, feature, best):
            bin = first + i if bins == NULL or first + i == 0 else bins[first + i - 1] + 1
            best[0] = Split(left.grad + grad[i], left.hess + hess[i], score, 0, 0, feature, bin,
                            default_left, 0)
            if not s.has_missing:
                best.default_left = ls_left_is_heavier(node[0], best.left_hess)


cdef void scan_thresholds(Search* s, Py_ssize_t index, int feature, int count, const int32_t* bins,
                          Cell left, bint default_left) noexcept nogil:
    cdef Py_ssize_t first = 0
    while first < count:
        scan_run(s, index, feature, first, min(count - first, <Py_ssize_t>THRESHOLDS_PER_RUN), bins,
                 left, default_left)
        first += THRESHOLDS_PER_RUN


cdef int by_weight(const void* a, const void* b) noexcept nogil:
    cdef const Level* x = <const Level*>a
    cdef const Level* y = <const Level*>b
    return (x.weight > y.weight) - (x.weight < y.weight) or x.bin - y.bin


cdef int ascending(const void* a, const void* b) noexcept nogil:
    return (<const int32_t*>a)[0] - (<const int32_t*>b)[0]


cdef Level* sort_levels(Search* s, int count) noexcept nogil:
    """Sort `s.order` by weight and then bin. A quick float32 sort leaves only ties to settle."""
    cdef float* keys = <float*>s.bounds
    cdef Level* ordered = s.order + count
    cdef int i, first = 0
    for i in range(count):
        keys[i] = -ls_saturate(s.order[i].weight)
    cdef const int64_t* tags = sort_rows(keys, count, s.grad_below)
    for i in range(count):
        ordered[i] = s.order[row_of(tags[i])]
        if i + 1 == count or tags[i + 1] >> 32 != tags[i] >> 32:
            if i > first:
                qsort(ordered + first, i + 1 - first, sizeof(Level), by_weight)
            first = i + 1
    return ordered


cdef inline bint try_levels(Search* s, Py_ssize_t index, int feature, bint one_hot, int n_present,
                            int n_levels, Cell right) noexcept nogil:
    cdef const Node* node = s.nodes + index
    cdef int64_t grad = node.grad - right.grad, hess = node.hess - right.hess
    if ls_yields_to_mirror(s.rules, node[0], hess, s.has_missing, one_hot, n_levels, n_present):
        return False
    cdef double score = ls_split_score(s.rules, node[0], grad, hess, 0)
    if not one_hot and beats(score, feature, s.best + index):
        score -= ls_level_penalty(s.rules, node[0], n_levels, n_present)
    if not beats(score, feature, s.best + index):
        return False
    s.best[index] = Split(grad, hess, score, 0, 0, feature, 0, True, n_levels)
    return True


cdef void scan_levels(Search* s, Py_ssize_t index, int feature, const Cell* cells, int count,
                      const int32_t* bins) noexcept nogil:
    """Try a categorical feature's splits: each level alone, or runs of levels by weight."""
    cdef Level* order = s.order
    cdef Cell cell, total = Cell(0, 0), low = Cell(0, 0), high = Cell(0, 0)
    cdef int i, n_present = 0, begin = 0, end = 0, skipped = -1
    for i in range(count):
        order[n_present] = Level(0, i if bins == NULL else bins[i], i)
        n_present += (cells[i].grad | cells[i].hess) != 0
        total = Cell(total.grad + cells[i].grad, total.hess + cells[i].hess)
    s.has_missing = total.grad != s.nodes[index].grad or total.hess != s.nodes[index].hess

    if s.indptr[feature + 1] - s.indptr[feature] < s.rules.max_cat_to_onehot:
        for i in range(n_present):
            if try_levels(s, index, feature, True, n_present, 1, cells[order[i].cell]):
                begin, end = i, i + 1
        for i in range(n_present):
            cell = cells[order[i].cell]
            if try_levels(s, index, feature, True, n_present, n_present - 1,
                          Cell(total.grad - cell.grad, total.hess - cell.hess)):
                begin, end, skipped = 0, n_present, i
    else:
        for i in range(n_present):
            cell = cells[order[i].cell]
            order[i].weight = ls_free_weight(s.rules, cell.grad, cell.hess)
        order = sort_levels(s, n_present)
        for i in range(min(n_present, s.rules.max_cat_threshold)):
            cell = cells[order[i].cell]
            low = Cell(low.grad + cell.grad, low.hess + cell.hess)
            if try_levels(s, index, feature, False, n_present, i + 1, low):
                begin, end = 0, i + 1
            cell = cells[order[n_present - 1 - i].cell]
            high = Cell(high.grad + cell.grad, high.hess + cell.hess)
            if try_levels(s, index, feature, False, n_present, i + 1, high):
                begin, end = n_present - 1 - i, n_present

    cdef int32_t* levels = s.levels + index * s.max_levels
    for i in range(begin, end):
        if i != skipped:
            levels[0] = order[i].bin
            levels += 1


cdef void scan_bins(Search* s, Py_ssize_t index, int feature, const Cell* cells, int count,
                    const int32_t* bins) noexcept nogil:
    if s.categorical[feature]:
        scan_levels(s, index, feature, cells, count, bins)
        return
    ls_prefix_sums(cells, count, s.grad_below, s.hess_below)
    cdef int64_t grad_missing = s.nodes[index].grad - s.grad_below[count]
    cdef int64_t hess_missing = s.nodes[index].hess - s.hess_below[count]
    cdef bint room_above = (bins != NULL
                            and bins[count - 1] + 1 < s.indptr[feature + 1] - s.indptr[feature])
    s.has_missing = grad_missing != 0 or hess_missing != 0
    scan_thresholds(s, index, feature, count + room_above, bins, Cell(0, 0), False)
    if s.has_missing:
        scan_thresholds(s, index, feature, count, bins, Cell(grad_missing, hess_missing), True)


cdef inline bint is_hopeless(const Search* s, Py_ssize_t index, const Cell* cells,
                             int count) noexcept nogil:
    """Tell whether a quick bound rules out a feature, as it does most rare ones of sparse data.

    One side of any split holds no missing values, so it is a subset of `cells`.
    """
    cdef int64_t grad = 0, hess = 0, gains = 0
    cdef int i
    for i in range(count):
        gains += max(cells[i].grad, 0)
        grad += cells[i].grad
        hess += max(cells[i].hess, 0)
    cdef const Node* node = s.nodes + index
    cdef double few = max(gains, gains - grad), few_curvature = s.lightest + s.ridge
    cdef double rest = max(llabs(node.grad - gains), llabs(node.grad + gains - grad))
    cdef double rest_curvature = max(<double>(node.hess - hess), s.lightest) + s.ridge
    cdef double bar = bar_for(s, s.best[index].score) * few_curvature * rest_curvature
    return (hess < s.lightest) | (few * few * rest_curvature + rest * rest * few_curvature < bar)


cdef inline void scan_feature(Search* s, Py_ssize_t index, int feature, const Cell* cells,
                              int count, const int32_t* bins) noexcept nogil:
    """Try a feature's splits. `cells` has all its bins, or only the non-empty ones in `bins`."""
    if count > FEW_BINS or not is_hopeless(s, index, cells, count):
        if s.allowed[index * s.allowed_stride + feature]:
            scan_bins(s, index, feature, cells, count, bins)


cdef void scan_features(Search* s, Py_ssize_t index, const Cell* cells, Py_ssize_t first,
                        Py_ssize_t last) noexcept nogil:
    """Try the splits of features `first` to `last` - 1, whose cells start at `cells`."""
    cdef Py_ssize_t feature
    for feature in range(first, last):
        scan_feature(s, index, feature, cells + (s.indptr[feature] - s.indptr[first]),
                     s.indptr[feature + 1] - s.indptr[feature], NULL)


ctypedef struct WholeHistograms:
    Search* searches
    const Cell** histograms
    Py_ssize_t n_features, n_groups


cdef void whole_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef WholeHistograms* w = <WholeHistograms*>context
    cdef Py_ssize_t node = index // w.n_groups, group = index % w.n_groups
    cdef Py_ssize_t first = group * w.n_features // w.n_groups
    scan_features(w.searches + thread, node, w.histograms[node] + w.searches.indptr[first], first,
                  (group + 1) * w.n_features // w.n_groups)


cdef class Scanner:
    """Finds the best splits of histograms over these cuts."""

    cdef Search* searches
    cdef int n_threads
    cdef Py_ssize_t n_features, n_cells, scratch_size
    cdef object cuts, setup, every_feature, features, memory, scratch, found, rivals
    cdef Arena split_arena, level_arena

    def __init__(self, cuts, int n_threads):
        self.cuts, self.n_threads = cuts, n_threads
        self.n_features, self.n_cells = len(cuts.categorical), len(cuts.values)
        self.every_feature = np.ones(self.n_features, np.uint8)
        self.scratch_size = (cuts.n_bins.max(initial=0) + 16) // 8 * 8
        self.scratch = aligned((n_threads, 7, self.scratch_size), np.int64)
        self.memory = bytearray(n_threads * sizeof(Search))
        self.searches = <Search*>address(self.memory)
        self.split_arena = Arena(SPLIT)

    def start_tree(self, setup):
        cdef Search s
        cdef int thread
        cdef int64_t* scratch = <int64_t*>address(self.scratch)
        self.setup = setup
        self.features = self.every_feature if setup.features is None else setup.features
        s.rules = (<Rules*>address(setup.rules))[0]
        s.score_scale = s.rules.hess_unit / (s.rules.grad_unit * s.rules.grad_unit)
        # A smaller ridge only raises the bounds, and this one cannot overflow them.
        s.ridge = min(s.rules.reg_lambda / s.rules.hess_unit, 1e100)
        s.lightest = max(s.rules.min_child_weight / s.rules.hess_unit, 1.0)
        s.indptr = <const int64_t*>address(self.cuts.indptr)
        s.categorical = <const uint8_t*>address(self.cuts.categorical)
        s.monotone = <const int8_t*>address(setup.monotone)
        s.max_levels = setup.max_levels
        if self.level_arena is None or s.max_levels != self.searches.max_levels:
            self.level_arena = Arena(LEVEL, s.max_levels)
        for thread in range(self.n_threads):
            # Sums are stored from index 1 and loaded from index 0; aligned stores matter more.
            s.grad_below, s.hess_below = scratch + 7, scratch + self.scratch_size + 7
            s.bounds = <double*>(scratch + 2 * self.scratch_size)
            s.order = <Level*>(scratch + 3 * self.scratch_size)
            self.searches[thread] = s
            scratch += 7 * self.scratch_size

    cdef begin(self, nodes, allowed):
        cdef Py_ssize_t i, thread, n_nodes = len(nodes), max_levels = self.searches.max_levels
        self.found = Splits(self.split_arena.take(n_nodes), self.level_arena.take(n_nodes))
        # Each further thread gets its own results, at least a cache line from the others'.
        cdef Py_ssize_t share = (n_nodes * (sizeof(Split) + 4 * max_levels) + 127) & -64
        self.rivals = PyByteArray_FromStringAndSize(NULL, self.n_threads * share)
        cdef const Node* records = <const Node*>address(nodes)
        cdef const uint8_t* mask = <const uint8_t*>address(
            self.features if allowed is None else allowed)
        cdef Search* s
        for thread in range(self.n_threads):
            s = self.searches + thread
            s.nodes, s.allowed = records, mask
            s.allowed_stride = 0 if allowed is None else self.n_features
            s.best, s.levels = <Split*>self.split_arena.start, <int32_t*>self.level_arena.start
            if thread:
                s.best = <Split*>(PyByteArray_AS_STRING(self.rivals) + thread * share)
                s.levels = <int32_t*>(s.best + n_nodes)
            for i in range(n_nodes):
                s.best[i] = Split(0, 0, LS_NO_SPLIT, 0, 0, -1, 0, 0, 0)

    cdef collect(self, Py_ssize_t n_nodes):
        """Return each node's best split over all the threads, in the first thread's arrays."""
        cdef Search* first = self.searches
        cdef Search* other
        cdef Py_ssize_t i, thread, size = first.max_levels
        for i in range(n_nodes):
            for thread in range(1, self.n_threads):
                other = first + thread
                if beats(other.best[i].score, other.best[i].feature, first.best + i):
                    first.best[i] = other.best[i]
                    memcpy(first.levels + i * size, other.levels + i * size,
                           other.best[i].n_levels * sizeof(int32_t))
            if first.best[i].n_levels:
                qsort(first.levels + i * size, first.best[i].n_levels, sizeof(int32_t), ascending)
        return self.found

    def best_splits(self, nodes, allowed, histograms):
        """Return each node's best split, given an int64 (bins, 2) histogram for each."""
        cdef Py_ssize_t i, n_nodes = len(nodes)
        pointers = bytearray(n_nodes * sizeof(void*))
        cdef WholeHistograms w = WholeHistograms(
            self.searches, <const Cell**>address(pointers), self.n_features,
            1 + 4 * self.n_threads // n_nodes)
        for i in range(n_nodes):
            w.histograms[i] = <const Cell*>address(histograms[i])
        self.begin(nodes, allowed)
        with nogil:
            run_tasks(whole_task, &w, n_nodes * w.n_groups, self.n_threads,
                      0.5 * n_nodes * self.n_cells)
        return self.collect(n_nodes)
