/* What the search for splits shares with the sorting of categorical levels before it. */
#ifndef LEVELS_H
#define LEVELS_H
#include "rows.h"

/* A group works on one feature of one job. `allowed` has a stride of 0 if jobs do not differ. */
#define SEARCH_PARAMETERS IN(Rules) rules, IN(Job) jobs, IN(Pair) pool, IN(i64) indptr, \
    i64 n_features, IN(unsigned char) categorical, IN(unsigned char) allowed, i64 allowed_stride

/* A job's sorted levels of a feature lie where its cells would, in an array of their own. */
typedef struct ALIGNED(16) { double key; int bin, unused; } Level;

LS_FN int is_one_hot(IN(Rules) rules, IN(i64) indptr, i64 feature) {
    return indptr[feature + 1] - indptr[feature] < rules->max_cat_to_onehot;
}

#endif
