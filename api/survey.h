/* The types that a batch gives the tensors of a source graph. */
#ifndef WEFT_API_SURVEY_H
#define WEFT_API_SURVEY_H

#include "api/bindings.h"

/* A feed to compile for. It has only those elements that the batch has on the host. */
bool feed_from_batch(const Model *model, const weft_batch *batch, bool any_batch, Arena *arena,
                     Feed *feed, Error *error);

/* model_survey for a batch. One that is a multiple of the model's fixed batch stands for one of its
 * parts. */
bool survey_batch(const Model *model, const weft_batch *batch, Unit *unit, ValueSurvey survey,
                  Error *error);

#endif
