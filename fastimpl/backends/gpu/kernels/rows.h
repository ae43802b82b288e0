/* Binned rows, and how work on the rows of many nodes is shared out. */
#ifndef ROWS_H
#define ROWS_H
#include "common.h"
#include "gain.h"

/* See bins.py. `bits` is 0 for sparse bins. */
#define BINS_PARAMETERS IN(u32) words, IN(i64) row_starts, IN(int) columns, i64 bits, \
    i64 row_words, IN(i64) indptr
#define BINS words, row_starts, columns, bits, row_words, indptr

typedef struct ALIGNED(8) { int grad, hess; } Fixed;

/* A node whose histogram is wanted, in a slot of the pool. Where `subtracts` is set, this job and
 * the one before it are siblings, and that one's slot starts out with their parent's histogram. */
typedef struct { Node node; int slot, subtracts; } Job;

/* Rows are handed out in tiles. Task `t` has those from plan[t].first_tile to the next task's. */
typedef struct { i64 first_tile, begin, end; } Task;

LS_FN int task_of(IN(Task) plan, int n_tasks, i64 tile) {
    int task = 0;
    while (n_tasks > 1) {
        int half_way = n_tasks >> 1;
        task += plan[task + half_way].first_tile <= tile ? half_way : 0;
        n_tasks -= half_way;
    }
    return task;
}

/* Completes a plan in which each thread has just set `begin` and `end` for its own run. */
LS_FN void number_tiles(LOCAL Pair *room, OUT(Task) plan, i64 n_tasks, int tile_rows) {
    Range run = own_run(n_tasks, THREADS);
    i64 tiles = 0;
    for (i64 t = run.begin; t < run.end; t++) {
        plan[t].first_tile = tiles;
        tiles += divide_up(plan[t].end - plan[t].begin, tile_rows);
    }
    Scan scan = scan_group(room, THREADS, pair(tiles, 0));
    for (i64 t = run.begin; t < run.end; t++) plan[t].first_tile += scan.before.first;
    if (THREAD == 0) plan[n_tasks].first_tile = scan.total.first;
}

#endif
