/* What the user allows and demands of the way that a model is laid out on the devices. */
#ifndef WEFT_API_STRATEGY_H
#define WEFT_API_STRATEGY_H

#include "api/devices.h"
#include "onnx/model.h"
#include "passes/given_stages.h"

typedef enum { STRATEGY_AUTO, STRATEGY_SPLIT, STRATEGY_PIECES, STRATEGY_PIPELINE } StrategyKind;

typedef struct {
    StrategyKind kind;
    int micro_batch; /* the most samples in a piece, or 0 */
    Pin *pins;
    int pin_count;
    const GivenStages *given; /* null unless the model's own stages are followed */
    const char *notes;        /* lines for people about the model's annotations, or null */
    bool rebatch;
    bool keeps_batch_whole; /* the batch is not cut, whatever the above say */
    size_t reserve;         /* on each device, for the values with run-time sizes */
    const DeviceList *devices;
    size_t limits[MAX_DEVICES];
} Strategy;

/* Reads the options memory-limit, strategy, micro-batch, pin, configuration and rebatch. What it
 * points to comes from the arena, but the devices are borrowed. */
bool strategy_read(Strategy *strategy, const weft_options *options, const Model *model,
                   const DeviceList *devices, Arena *arena, Error *error);

/* ---- configuration.c ---- */

/* The last part of strategy_read. `name` may be null. */
bool choose_configuration(Strategy *strategy, const char *name, bool feeds_shares,
                          const Model *model, Arena *arena, Error *error);

#endif
