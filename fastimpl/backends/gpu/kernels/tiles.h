/* Arrays of (columns, n_rows), of which a group takes one tile of one column. */
#ifndef TILES_H
#define TILES_H
#include "common.h"

#define RUN (SORT_TILE / THREADS)

typedef struct { i64 column, tile, n_tiles, first, begin, end; } Place;

/* `first` is where the column starts. The thread has items `begin` to `end` of that column. */
LS_FN Place place_in(i64 n_rows) {
    Place place;
    place.n_tiles = divide_up(n_rows, SORT_TILE);
    place.column = (u32)GROUP / (u32)place.n_tiles;
    place.tile = GROUP - place.column * place.n_tiles;
    place.first = place.column * n_rows;
    place.begin = smaller(place.tile * SORT_TILE + THREAD * RUN, n_rows);
    place.end = smaller(place.begin + RUN, n_rows);
    return place;
}

#endif
