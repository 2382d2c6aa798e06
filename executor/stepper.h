/* What steps.c, moves.c and collectives.c share while they turn nodes into steps. */
#ifndef WEFT_EXECUTOR_STEPPER_H
#define WEFT_EXECUTOR_STEPPER_H

#include "executor/planner.h"

/* A value's bytes in one place. What is on the HOST, every rank has. */
typedef struct {
    const Value *value;
    View view;
    int device;
    Step *maker; /* may be null */
} Held;

typedef struct {
    Planner *planner;
    Step **makers; /* by value: the step after which it is complete, or null */
    int now;       /* rises with each leaf that is defined */
    int *stamps;   /* by formula: until when its phase holds */
    int *stack;    /* room for a path through the formulas */
    int phase;     /* what the visitors of sizes read or raise */
    int device;    /* on which they define leaves */
    /* By device: the phase before which none of its further nodes runs. */
    int resumes[MAX_DEVICES];
    const Held **collected; /* by node: what a collective has brought to its device, or null */
    Step *latest_members[MAX_DEVICES];
} Stepper;

/* ---- steps.c ---- */

/* It has room for `inputs` reads and as many steps to follow, and for `outputs` writes. */
Step *new_step(Stepper *stepper, StepKind kind, const Node *node, int device, int inputs,
               int outputs);
void follow(Step *step, Step *maker);
void delay_until(Step *step, int phase);
void hold_back(Stepper *stepper, int device, int phase);

/* The first phase in which the host knows all of the node's sizes. */
int sizes_phase(Stepper *stepper, const Node *node);

/* ---- moves.c ---- */

Held held_value(const Stepper *stepper, const Value *value);
Held new_buffer(Stepper *stepper, const Value *value, int device);
Step *add_copy(Stepper *stepper, const Node *node, Held from, View to, int device);

/* If the bytes have a pitch, copies them together and updates `held`. */
bool make_dense(Stepper *stepper, const Node *node, Held *held);

/* If the bytes are on another rank than the device, sends them there and updates `held`. */
bool bring_to_rank(Stepper *stepper, const Node *node, Held *held, int device);

/* The same, and if they are on a device of another kind, copies them to this one. */
bool bring_to_kernel(Stepper *stepper, const Node *node, Held *held, int device);

bool add_extract(Stepper *stepper, const Node *node);
bool add_assemble(Stepper *stepper, const Node *node);

/* Puts bytes that are the node's output into its view, unless they are there. */
bool add_output(Stepper *stepper, const Node *node, Held output);

/* ---- host_calls.c ---- */

bool add_host_call(Stepper *stepper, const Node *node);

/* ---- collectives.c ---- */

/* Adds the collective that serves the node and those like it on other devices, if there is one. */
bool collect_inputs(Stepper *stepper, const Node *node);

/* The output of an AllReduce, if a collective has made it; else null. */
const Held *collected_total(const Stepper *stepper, const Node *node);

/* Where any other node finds an input. */
Held held_input(const Stepper *stepper, const Node *node, int index);

#endif
