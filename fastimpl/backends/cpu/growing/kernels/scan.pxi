# Finding the best split in one feature's histogram, and a class that keeps each node's best so far.

cdef enum:
    FEW_BINS = 24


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
    const Screen* screens
    const uint8_t* allowed  # (nodes, features) with a stride that is 0 for the tree's one mask
    Py_ssize_t allowed_stride, max_levels
    bint has_missing  # whether the node has missing values in the feature being scanned
    uint8_t* visited  # by node: whether this thread's `best` holds anything
    Split* best
    int32_t* levels
    int32_t* grad_below  # This and the rest are scratch, sized for the feature with most bins.
    int32_t* hess_below
    int32_t* bounds
    int64_t* tags  # twice as long as those three, and so is the next
    Level* order
    char padding[128]  # This keeps the threads off each other's cache lines.


cdef inline void visit(Search* s, Py_ssize_t index) noexcept nogil:
    """Prepare to scan some of a node's features. A thread meets few nodes of a large batch."""
    if not s.visited[index]:
        s.visited[index] = True
        s.best[index] = Split(0, 0, LS_NO_SPLIT, 0, 0, -1, 0, 0, 0)


cdef inline bint beats(double score, int feature, const Split* best) noexcept nogil:
    return score > best.score or (score == best.score and feature < best.feature)


cdef inline Cell plus_cells(Cell total, const Cell* cells, int begin, int end) noexcept nogil:
    cdef int i
    for i in range(begin, end):
        total = Cell(total.grad + cells[i].grad, total.hess + cells[i].hess)
    return total


cdef void scan_thresholds(Search* s, Py_ssize_t index, int feature, const Cell* cells, int count,
                          const int32_t* bins, Cell left, bint default_left) noexcept nogil:
    """Try `count` thresholds, with the sums `left` added to the lower bins."""
    cdef const Node* node = s.nodes + index
    cdef const Screen* screen = s.screens + index
    cdef Split* best = s.best + index
    cdef int32_t bar = least_bound(screen, best.score)
    cdef int32_t highest = bound_thresholds(screen, s.grad_below, s.hess_below, count, left,
                                            s.bounds)
    if highest < bar:
        return

    # The highest bound is nearly always the winner's, and its exact score rules out the rest.
    cdef int bin, i = ls_find_at_least(s.bounds, 0, count, highest), n_added = i
    cdef Cell sums = plus_cells(left, cells, 0, i)
    cdef double score = ls_split_score(s.rules, node[0], sums.grad, sums.hess, s.monotone[feature])
    bar = max(bar, least_bound(screen, score))
    i = ls_find_at_least(s.bounds, 0, count, bar)
    if i < n_added:
        sums, n_added = left, 0
    while i < count:
        if i == 0 or cells[i - 1].grad | cells[i - 1].hess:  # An empty bin ties, and loses.
            sums, n_added = plus_cells(sums, cells, n_added, i), i
            score = ls_split_score(s.rules, node[0], sums.grad, sums.hess, s.monotone[feature])
            if beats(score, feature, best):
                bin = i if bins == NULL or i == 0 else bins[i - 1] + 1
                best[0] = Split(sums.grad, sums.hess, score, 0, 0, feature, bin, default_left, 0)
                if not s.has_missing:
                    best.default_left = ls_left_is_heavier(node[0], sums.hess)
                bar = max(bar, least_bound(screen, score))
        i = ls_find_at_least(s.bounds, i + 1, count, bar)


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
    cdef const int64_t* tags = sort_rows(keys, count, s.tags)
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
    cdef Cell present = ls_shifted_prefix_sums(
        cells, count, s.screens[index].grad_shift, s.screens[index].hess_shift, s.grad_below,
        s.hess_below)
    cdef Cell missing = Cell(s.nodes[index].grad - present.grad, s.nodes[index].hess - present.hess)
    cdef bint room_above = (bins != NULL
                            and bins[count - 1] + 1 < s.indptr[feature + 1] - s.indptr[feature])
    s.has_missing = missing.grad != 0 or missing.hess != 0
    scan_thresholds(s, index, feature, cells, count + room_above, bins, Cell(0, 0), False)
    if s.has_missing:
        scan_thresholds(s, index, feature, cells, count, bins, missing, True)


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
    cdef double bar = scaled_bar(s.best[index].score, s.score_scale)
    bar *= few_curvature * rest_curvature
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
    visit(s, index)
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


cdef double gradient_bound(const Cell* cells, Py_ssize_t count) noexcept nogil:
    """Return a number that no cell's gradient sum exceeds in magnitude."""
    cdef uint64_t bits = 0
    cdef Py_ssize_t i
    for i in range(count):
        bits |= cells[i].grad ^ cells[i].grad >> 63
    return bits + 1.0


cdef class Scanner:
    """Finds the best splits of histograms over these cuts."""

    cdef Search* searches
    cdef int n_threads
    cdef Py_ssize_t n_features, n_cells, scratch_size
    cdef object cuts, setup, every_feature, features, memory, scratch, found, batch_memory
    cdef Arena split_arena, level_arena

    def __init__(self, cuts, int n_threads):
        self.cuts, self.n_threads = cuts, n_threads
        self.n_features, self.n_cells = len(cuts.categorical), len(cuts.values)
        self.every_feature = np.ones(self.n_features, np.uint8)
        self.scratch_size = (cuts.n_bins.max(initial=0) + 24) // 16 * 16
        self.scratch = aligned((n_threads, 15, self.scratch_size), np.int32)
        self.memory = bytearray(n_threads * sizeof(Search))
        self.searches = <Search*>address(self.memory)
        self.split_arena = Arena(SPLIT)

    def start_tree(self, setup):
        cdef Search s
        cdef int thread
        cdef int32_t* scratch = <int32_t*>address(self.scratch)
        self.setup = setup
        self.features = self.every_feature if setup.features is None else setup.features
        s.rules = (<Rules*>address(setup.rules))[0]
        s.score_scale = s.rules.hess_unit / (s.rules.grad_unit * s.rules.grad_unit)
        # A smaller ridge only raises the bounds, and this one cannot overflow them.
        s.ridge = min(s.rules.reg_lambda / s.rules.hess_unit, 2.0 ** 59)
        s.lightest = max(s.rules.min_child_weight / s.rules.hess_unit, 1.0)
        s.indptr = <const int64_t*>address(self.cuts.indptr)
        s.categorical = <const uint8_t*>address(self.cuts.categorical)
        s.monotone = <const int8_t*>address(setup.monotone)
        s.max_levels = setup.max_levels
        if self.level_arena is None or s.max_levels != self.searches.max_levels:
            self.level_arena = Arena(LEVEL, s.max_levels)
        for thread in range(self.n_threads):
            s.grad_below, s.hess_below = scratch, scratch + self.scratch_size
            s.bounds = scratch + 2 * self.scratch_size
            s.tags = <int64_t*>(scratch + 3 * self.scratch_size)
            s.order = <Level*>(scratch + 7 * self.scratch_size)
            self.searches[thread] = s
            scratch += 15 * self.scratch_size

    cdef begin(self, nodes, allowed):
        """Prepare to scan a batch. Each node then needs a call of `aim`."""
        cdef Py_ssize_t i, thread, n_nodes = len(nodes), max_levels = self.searches.max_levels
        self.found = Splits(self.split_arena.take(n_nodes), self.level_arena.take(n_nodes))
        # Each thread gets its own results, at least a cache line from the others'.
        cdef Py_ssize_t share = (n_nodes * (sizeof(Split) + 4 * max_levels + 1) + 127) & -64
        self.batch_memory = PyByteArray_FromStringAndSize(
            NULL, self.n_threads * share + n_nodes * sizeof(Screen))
        cdef char* memory = PyByteArray_AS_STRING(self.batch_memory)
        cdef const Node* records = <const Node*>address(nodes)
        cdef const uint8_t* mask = <const uint8_t*>address(
            self.features if allowed is None else allowed)
        cdef Search* s
        for thread in range(self.n_threads):
            s = self.searches + thread
            s.nodes, s.screens = records, <Screen*>(memory + self.n_threads * share)
            s.allowed, s.allowed_stride = mask, 0 if allowed is None else self.n_features
            s.best = <Split*>(memory + thread * share)
            s.levels = <int32_t*>(s.best + n_nodes)
            s.visited = <uint8_t*>(s.levels + n_nodes * max_levels)
            memset(s.visited, False, n_nodes)
        s = self.searches
        s.best, s.levels = <Split*>self.split_arena.start, <int32_t*>self.level_arena.start
        for i in range(n_nodes):
            visit(s, i)

    cdef void aim(self, Py_ssize_t index, double reach) noexcept:
        """Set up a node's screen. See `screen_for` for `reach`."""
        cdef const Search* s = self.searches
        (<Screen*>s.screens)[index] = screen_for(s.nodes + index, reach, s.score_scale, s.ridge,
                                                 s.lightest)

    cdef collect(self, Py_ssize_t n_nodes):
        """Return each node's best split over all the threads, in the first thread's arrays."""
        cdef Search* first = self.searches
        cdef Search* other
        cdef Py_ssize_t i, thread, size = first.max_levels
        for thread in range(1, self.n_threads):
            other = first + thread
            for i in range(n_nodes):
                if other.visited[i] and beats(other.best[i].score, other.best[i].feature,
                                              first.best + i):
                    first.best[i] = other.best[i]
                    memcpy(first.levels + i * size, other.levels + i * size,
                           other.best[i].n_levels * sizeof(int32_t))
        for i in range(n_nodes):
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
        self.begin(nodes, allowed)
        for i in range(n_nodes):
            w.histograms[i] = <const Cell*>address(histograms[i])
            self.aim(i, self.scratch_size * gradient_bound(w.histograms[i], self.n_cells))
        with nogil:
            run_tasks(whole_task, &w, n_nodes * w.n_groups, self.n_threads,
                      0.5 * n_nodes * self.n_cells)
        return self.collect(n_nodes)
