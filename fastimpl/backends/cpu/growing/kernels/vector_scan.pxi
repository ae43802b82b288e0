# The best split that one feature's sums allow, for all the outputs of a vector tree together.

cdef inline double split_score(const Search* s, const Cell* left, double* lean) noexcept nogil:
    """Return a candidate's score, or LS_NO_SPLIT. `lean` gets the left cover less the right."""
    cdef double total = 0, left_cover = 0, right_cover = 0, a, b
    cdef Py_ssize_t k, count = s.batch.n_outputs
    cdef const Rules* rules = s.batch.rules
    cdef const Node* nodes = s.nodes
    cdef int64_t grad, hess
    for k in range(count):
        left_cover += left[k].hess * rules[k].hess_unit
        right_cover += (nodes[k].hess - left[k].hess) * rules[k].hess_unit
    lean[0], a = left_cover - right_cover, min(left_cover, right_cover)
    if not (a > 0 and a / count >= rules.min_child_weight):
        return LS_NO_SPLIT
    for k in range(count):
        grad, hess = nodes[k].grad - left[k].grad, nodes[k].hess - left[k].hess
        a = ls_weight(rules[k], left[k].grad, left[k].hess, nodes[k].lower, nodes[k].upper)
        b = ls_weight(rules[k], grad, hess, nodes[k].lower, nodes[k].upper)
        if s.monotone and s.monotone * (b - a) < 0:
            return LS_NO_SPLIT
        total += ls_score(rules[k], left[k].grad, left[k].hess, a) + ls_score(
            rules[k], grad, hess, b)
    return total


cdef bint is_too_light(const Search* s) noexcept nogil:
    """Tell whether the lighter child of any split is sure to fail `min_child_weight`."""
    cdef Py_ssize_t k, count = s.batch.n_outputs
    cdef double cover = 0
    for k in range(count):  # The extra steps exceed any rounding in the children's covers.
        cover += (s.nodes[k].hess + 4096 * count) * s.batch.rules[k].hess_unit
    return 0.500001 * cover / count < s.batch.rules.min_child_weight


cdef inline void keep(Search* s, const Cell* left, double score, int bin, bint default_left,
                      int n_levels) noexcept nogil:
    s.best[0] = Split(0, left.hess, score, 0, 0, s.feature, bin, default_left, n_levels)
    memcpy(s.best_left, left, s.batch.n_outputs * sizeof(Cell))


cdef inline bint is_present(const Search* s, Py_ssize_t bin) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(s.batch.n_outputs):
        if cell_at(s, k, bin).grad | cell_at(s, k, bin).hess:
            return True
    return False


cdef inline void move(const Search* s, Cell* sums, Py_ssize_t bin, int sign) noexcept nogil:
    """Add a bin to the sums, or take it away."""
    cdef Py_ssize_t k
    for k in range(s.batch.n_outputs):
        sums[k].grad += sign * cell_at(s, k, bin).grad
        sums[k].hess += sign * cell_at(s, k, bin).hess


cdef inline void fill(const Search* s, Cell* sums) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(s.batch.n_outputs):
        sums[k] = Cell(s.nodes[k].grad, s.nodes[k].hess)


cdef void sum_bins(Search* s) noexcept nogil:
    """Find each output's sums before every listed bin, and its sums over the missing values."""
    cdef Py_ssize_t i, k, count = s.n_listed, step = s.bin_step
    cdef const int32_t* listed = s.listed
    cdef Cell* below
    cdef const WidePair* cells
    cdef WidePair sums
    s.has_missing = False
    for k in range(s.batch.n_outputs):
        cells, below = <const WidePair*>cell_at(s, k, 0), s.below + k * s.batch.most_bins
        below[0] = Cell(ZERO, ZERO)
        sums = (<WidePair*>below)[0]
        for i in range(count):
            (<WidePair*>below)[i + 1] = sums = ls_plus(sums, cells[listed[i] * step])
        s.missing[k] = Cell(s.nodes[k].grad - (below[count].grad - ZERO),
                            s.nodes[k].hess - (below[count].hess - ZERO))
        s.has_missing |= (s.missing[k].grad | s.missing[k].hess) != 0


cdef inline void bound_scores(Search* s, Py_ssize_t count, bint missing_left,
                              bint is_plain) noexcept nogil:
    """Give each candidate the highest score of any weights, which is NaN or infinite if none is."""
    cdef Py_ssize_t i, k
    cdef double* bounds = s.bounds
    cdef const Cell* below
    cdef Cell left, right
    cdef Rules rules
    cdef double gl, hl, gr, hr, all_grad, all_hess, alpha, ridge, scale
    memset(bounds, 0, count * sizeof(double))
    for k in range(s.batch.n_outputs):
        below, rules = s.below + k * s.batch.most_bins, s.batch.rules[k]
        left = s.missing[k] if missing_left else Cell(0, 0)
        right = Cell(s.nodes[k].grad - left.grad, s.nodes[k].hess - left.hess)
        all_grad, all_hess = s.nodes[k].grad, s.nodes[k].hess
        # Lower penalties keep the bound valid: against overflow, and where rounding cancels.
        alpha = 0.999999 * rules.reg_alpha / rules.grad_unit
        ridge = min(rules.reg_lambda / rules.hess_unit, 1e100)
        scale = 1.000000001 * rules.grad_unit * rules.grad_unit / rules.hess_unit
        for i in range(count):  # The compiler vectorises this loop.
            if is_plain:
                gl = ls_from_bits(below[i].grad + left.grad) - LS_ROUNDER
                hl = ls_from_bits(below[i].hess + left.hess) - LS_ROUNDER
                gr, hr = all_grad - gl, all_hess - hl
            else:
                gl = max(fabs(ls_to_double(below[i].grad - ZERO + left.grad)) - alpha, 0.0)
                gr = max(fabs(ls_to_double(right.grad - (below[i].grad - ZERO))) - alpha, 0.0)
                hl = ls_to_double(below[i].hess - ZERO + left.hess)
                hr = ls_to_double(right.hess - (below[i].hess - ZERO))
            hl, hr = max(hl + ridge, 0.0), max(hr + ridge, 0.0)
            bounds[i] += (gl * gl * hr + gr * gr * hl) / (hl * hr) * scale


cdef inline double score_at(Search* s, Py_ssize_t at, bint missing_left,
                            double* lean) noexcept nogil:
    """Score the candidate that sends the first `at` listed bins left, whose sums go in `left`."""
    cdef Py_ssize_t k, size = s.batch.most_bins
    for k in range(s.batch.n_outputs):
        s.left[k].grad = s.below[k * size + at].grad - ZERO + missing_left * s.missing[k].grad
        s.left[k].hess = s.below[k * size + at].hess - ZERO + missing_left * s.missing[k].hess
    return split_score(s, s.left, lean)


cdef void search_numbers(Search* s) noexcept nogil:
    """Try the threshold after each listed bin. After an empty bin, one would tie and lose."""
    cdef Py_ssize_t i, top, count = s.n_listed + 1
    cdef int missing_left
    cdef int64_t n_hopeful
    cdef const double* bounds = s.bounds
    cdef double bar, score, lean = 0
    if s.n_listed and s.listed[s.n_listed - 1] == s.n_bins - 1:
        count -= 1  # No threshold follows the last bin.
    for missing_left in range(1 + s.has_missing):
        if s.batch.is_plain:
            bound_scores(s, count, missing_left, True)
        else:
            bound_scores(s, count, missing_left, False)
        bar, n_hopeful, top = s.best.score - 1e-290, 0, count - 1
        for i in range(count):
            n_hopeful += not bounds[i] < bar
        if n_hopeful == 0:
            continue
        for i in range(count):
            top = i if bounds[i] > bounds[top] else top
        bar = max(bar, score_at(s, top, missing_left, &lean) - 1e-290)
        for i in range(count):
            if bounds[i] < bar:
                continue
            score = score_at(s, i, missing_left, &lean)
            if score > s.best.score:
                keep(s, s.left, score, s.listed[i - 1] + 1 if i else 0,
                     missing_left if s.has_missing else lean > 0, 0)
                bar = max(bar, score - 1e-290)


cdef int by_weight(const void* first, const void* second) noexcept nogil:
    cdef Ranked a = (<const Ranked*>first)[0], b = (<const Ranked*>second)[0]
    return (a.weight > b.weight) - (a.weight < b.weight) or a.bin - b.bin


cdef double free_score(Rules rules, int64_t grad, int64_t hess) noexcept nogil:
    return ls_score(rules, grad, hess, ls_free_weight(rules, grad, hess))


cdef Py_ssize_t sort_levels(Search* s, int n_present) noexcept nogil:
    """Sort the levels by the output that gains most from parting them all, and return it."""
    cdef Py_ssize_t i, k, lead = 0
    cdef double gain, most = -INFINITY
    cdef const Rules* rules = s.batch.rules
    cdef Cell cell
    for k in range(s.batch.n_outputs):
        gain = 0
        for i in range(n_present):
            cell = cell_at(s, k, s.ranked[i].bin)[0]
            gain += free_score(rules[k], cell.grad, cell.hess)
        gain -= free_score(rules[k], s.nodes[k].grad - s.missing[k].grad,
                           s.nodes[k].hess - s.missing[k].hess)
        if gain > most:
            lead, most = k, gain
    for i in range(n_present):
        cell = cell_at(s, lead, s.ranked[i].bin)[0]
        s.ranked[i].weight = ls_free_weight(rules[lead], cell.grad, cell.hess)
    qsort(s.ranked, n_present, sizeof(Ranked), by_weight)
    return lead


cdef void try_levels(Search* s, const Cell* left, int first, int count, int n_present,
                     Py_ssize_t lead) noexcept nogil:
    """Try sending right `count` of the listed levels, from `first` on and round past the end.

    `lead` is the output that sorted them, or -1 for a column that is split one level at a time.
    """
    cdef double lean = 0, score = split_score(s, left, &lean)
    cdef Node unit = s.nodes[0]
    cdef int i
    unit.hess = 1  # The rule asks only which child is the heavier.
    if score == LS_NO_SPLIT or ls_yields_to_mirror(
            s.batch.rules[0], unit, lean >= 0, s.has_missing, lead < 0, count, n_present):
        return
    if lead >= 0:
        score -= ls_level_penalty(s.batch.rules[lead], s.nodes[lead], count, n_present)
    if score > s.best.score:
        keep(s, left, score, 0, True, count)
        for i in range(count):
            s.best_levels[i] = s.ranked[(first + i) % n_present].bin


cdef void search_levels(Search* s) noexcept nogil:
    cdef int i, n_present = 0
    cdef Py_ssize_t lead
    for i in range(s.n_listed):
        if is_present(s, s.listed[i]):
            s.ranked[n_present].bin = s.listed[i]
            n_present += 1
    if s.n_bins < s.batch.rules.max_cat_to_onehot:
        for i in range(n_present):
            fill(s, s.left)
            move(s, s.left, s.ranked[i].bin, -1)
            try_levels(s, s.left, i, 1, n_present, -1)
        for i in range(n_present if n_present > 1 else 0):
            memcpy(s.left, s.missing, s.batch.n_outputs * sizeof(Cell))
            move(s, s.left, s.ranked[i].bin, 1)
            try_levels(s, s.left, i + 1, n_present - 1, n_present, -1)
        return
    lead = sort_levels(s, n_present)
    fill(s, s.left)
    fill(s, s.other_left)
    for i in range(1, min(s.batch.rules.max_cat_threshold, n_present) + 1):
        move(s, s.left, s.ranked[i - 1].bin, -1)
        try_levels(s, s.left, 0, i, n_present, lead)
        move(s, s.other_left, s.ranked[n_present - i].bin, -1)
        try_levels(s, s.other_left, n_present - i, i, n_present, lead)


cdef void search_feature(Search* s) noexcept nogil:
    sum_bins(s)
    if s.batch.categorical[s.feature]:
        search_levels(s)
    else:
        search_numbers(s)
