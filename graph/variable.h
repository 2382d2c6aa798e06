/* A tensor that lives on the devices and changes between runs: a trained weight, its gradient, an
 * optimizer's state, a running statistic. OP_VARIABLE reads one and OP_STORE writes it.
 *
 * Some devices hold it, and all their copies are the same, since a graph that stores it does so on
 * each. A graph that both reads and stores a variable must compute the new value from every read;
 * nothing else orders them. The trainer owns the variables. */
#ifndef WEFT_GRAPH_VARIABLE_H
#define WEFT_GRAPH_VARIABLE_H

#include "graph/ops.h"

typedef struct Variable {
    Parameter initial;         /* with null data it starts as zeros */
    struct Variable *gradient; /* of a trained weight; else null */
    bool is_random_key;
    bool adds_parts; /* the parts of a rebatched model store their sum in it, not their mean */

    /* A weight's gradient and state are held where the weight is. The rest is the leader's. */
    struct Variable *leader; /* may be itself */
    size_t group_bytes;      /* of all that it leads */
    uint64_t holders;        /* a mask of devices; empty until a plan has been loaded */
    uint64_t proposed;       /* the holders that the latest graph to be compiled assumes */
} Variable;

#endif
