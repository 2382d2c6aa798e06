/* A trainer's state into a checkpoint, and back. */
#include "api/checkpoint_file.h"
#include "api/trainer.h"

#include <math.h>
#include <string.h>

/* One call's work. */
typedef struct {
    weft_trainer *trainer;
    const char *path;
    Arena arena;
    Checkpoint checkpoint;
    weft_binding *tensors; /* the trainer's; their handles are owned */
    int count;
    weft_options *patience; /* with ranks: the option timeout */
} Transfer;

static bool start_transfer(Transfer *transfer, Error *error) {
    const weft_trainer *trainer = transfer->trainer;
    transfer->tensors = ARENA_NEW(&transfer->arena, weft_binding, trainer->tensor_count);
    return (transfer->tensors || FAIL_MEMORY(error)) &&
           weft_options_create(&transfer->patience) == WEFT_OK &&
           option_copy(transfer->patience, trainer->session_options, "timeout");
}

static weft_status end_transfer(Transfer *transfer, bool ok) {
    for (int i = 0; i < transfer->count; i++)
        weft_tensor_free(transfer->tensors[i].tensor);
    weft_options_free(transfer->patience);
    arena_release(&transfer->arena);
    return status_of(ok);
}

static bool on_all_ranks(const Transfer *transfer, bool ok) {
    const weft_communicator *ranks = &transfer->trainer->communicator;
    if (!ranks->size)
        return ok;
    Error own = *thread_error();
    return weft_ranks_agree(ranks, status_of(ok), ok ? NULL : own.message, transfer->patience) ==
               WEFT_OK &&
           ok;
}

/* Gradients count only while they await an update. */
static bool is_kept(const TrainerTensor *tensor, int64_t pending) {
    return tensor->role != WEFT_ROLE_GRADIENT || pending > 0;
}

static bool check_extra_names(const weft_binding *extras, size_t count, Error *error) {
    if (count > 0 && !extras)
        return FAIL(error, STATUS_BAD_ARGUMENT, "a checkpoint's extras are null");
    for (size_t i = 0; i < count; i++)
        if (!extras[i].name)
            return FAIL(error, STATUS_BAD_ARGUMENT, "a checkpoint's extra %zu has no name", i);
    return true;
}

/* ---- Saving ---- */

static bool list_entries(Transfer *transfer, const weft_binding *extras, size_t extra_count,
                         Error *error) {
    const weft_trainer *trainer = transfer->trainer;
    CheckpointEntry *entries =
        ARENA_NEW(&transfer->arena, CheckpointEntry, trainer->tensor_count + (int)extra_count);
    if (!entries)
        return FAIL_MEMORY(error);
    int count = 0, pending = trainer->lacks_gradients ? 0 : trainer->pending;
    for (int i = 0; i < trainer->tensor_count; i++) {
        const TrainerTensor *tensor = &trainer->tensors[i];
        if (!is_kept(tensor, pending))
            continue;
        const char *name = tensor->variable->initial.name;
        transfer->tensors[transfer->count++].name = name;
        entries[count++] = (CheckpointEntry){name, (int)tensor->role};
    }
    for (size_t i = 0; i < extra_count; i++) {
        const weft_tensor *extra = extras[i].tensor;
        if (!extra || extra->is_on_gpu || (!extra->tensor.data && tensor_bytes(&extra->tensor) > 0))
            return FAIL(error, STATUS_BAD_ARGUMENT, "\"%s\" needs a tensor with data on the host",
                        extras[i].name);
        if (extra->tensor.dtype == DTYPE_STRING_VIEW)
            return FAIL(error, STATUS_UNSUPPORTED, "\"%s\": a checkpoint cannot hold strings",
                        extras[i].name);
        entries[count++] = (CheckpointEntry){extras[i].name, ROLE_EXTRA, extra->tensor};
    }
    transfer->checkpoint = (Checkpoint){.steps = trainer->steps,
                                        .batches = trainer->batches,
                                        .pending = pending,
                                        .gradient_norm = trainer->gradient_norm,
                                        .entries = entries,
                                        .count = count};
    return true;
}

/* A mask may be infinite from the start. */
static bool has_stayed_finite(const Tensor *now, const Tensor *initial) {
    for (int64_t i = 0, count = shape_elements(&now->shape); i < count; i++) {
        bool is_finite = now->dtype == DTYPE_F32 ? isfinite(((const float *)now->data)[i])
                                                 : isfinite(((const double *)now->data)[i]);
        if (!is_finite && !(initial->data && isinf(element_real(initial->dtype, initial->data, i))))
            return false;
    }
    return true;
}

static bool write_entries(Transfer *transfer, Error *error) {
    const weft_trainer *trainer = transfer->trainer;
    if (trainer->communicator.rank != 0)
        return true;
    for (int i = 0; i < transfer->count; i++) {
        CheckpointEntry *entry = &transfer->checkpoint.entries[i];
        const Variable *variable = find_trainer_tensor(trainer, entry->name, error)->variable;
        entry->tensor = transfer->tensors[i].tensor->tensor;
        if (!has_stayed_finite(&entry->tensor, &variable->initial.tensor))
            return FAIL(error, STATUS_NOT_FINITE, "\"%s\" is not finite, so %s is not written",
                        entry->name, transfer->path);
    }
    transfer->checkpoint.fingerprint = model_fingerprint(trainer->training.graph);
    return checkpoint_write(&transfer->checkpoint, transfer->path, error);
}

weft_status weft_trainer_save_checkpoint(weft_trainer *trainer, const char *path,
                                         const weft_binding *extras, size_t extra_count) {
    if (!GIVEN(trainer))
        return WEFT_BAD_ARGUMENT;
    Error *error = thread_error();
    Transfer transfer = {trainer, path};
    bool is_ready = start_transfer(&transfer, error) && GIVEN(path) &&
                    check_extra_names(extras, extra_count, error) &&
                    list_entries(&transfer, extras, extra_count, error);
    bool ok = on_all_ranks(&transfer, is_ready) &&
              weft_trainer_get(trainer, transfer.tensors, (size_t)transfer.count) == WEFT_OK &&
              on_all_ranks(&transfer, write_entries(&transfer, error));
    return end_transfer(&transfer, ok);
}

/* ---- Loading ---- */

static bool fail_on_settings(const Transfer *transfer, const char *relation, const char *name,
                             Error *error) {
    return FAIL(error, STATUS_BAD_INPUT,
                "%s: the checkpoint %s \"%s\"; it was made with another optimizer, or with other "
                "tensors trained",
                transfer->path, relation, name);
}

static bool take_entry(Transfer *transfer, const CheckpointEntry *entry, bool *found,
                       Error *error) {
    const weft_trainer *trainer = transfer->trainer;
    const TrainerTensor *tensor = find_trainer_tensor(trainer, entry->name, error);
    if (!tensor || (int)tensor->role != entry->role || found[tensor - trainer->tensors])
        return fail_on_settings(transfer, "has a needless", entry->name, error);
    found[tensor - trainer->tensors] = true;
    const Tensor *wanted = &tensor->variable->initial.tensor, *stored = &entry->tensor;
    if (stored->dtype != wanted->dtype || !shape_equal(&stored->shape, &wanted->shape))
        return FAIL(error, STATUS_BAD_INPUT, "%s: \"%s\" is %s %s, but the model's is %s %s",
                    transfer->path, entry->name, dtype_name(stored->dtype),
                    shape_text(&stored->shape).text, dtype_name(wanted->dtype),
                    shape_text(&wanted->shape).text);
    weft_tensor *handle = tensor_handle(stored, false);
    transfer->tensors[transfer->count++] = (weft_binding){entry->name, handle};
    return handle || FAIL_MEMORY(error);
}

static bool match_entries(Transfer *transfer, Error *error) {
    const weft_trainer *trainer = transfer->trainer;
    const Checkpoint *checkpoint = &transfer->checkpoint;
    if (checkpoint->fingerprint != model_fingerprint(trainer->training.graph))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s: the checkpoint is of another model than %s: their operators or initial "
                    "weights differ",
                    transfer->path, trainer->model->model->path);
    bool *found = ARENA_NEW(&transfer->arena, bool, trainer->tensor_count);
    if (!found)
        return FAIL_MEMORY(error);
    for (int i = 0; i < checkpoint->count; i++)
        if (checkpoint->entries[i].role != ROLE_EXTRA &&
            !take_entry(transfer, &checkpoint->entries[i], found, error))
            return false;
    for (int i = 0; i < trainer->tensor_count; i++)
        if (!found[i] && is_kept(&trainer->tensors[i], checkpoint->pending))
            return fail_on_settings(transfer, "lacks", trainer->tensors[i].variable->initial.name,
                                    error);
    return true;
}

static bool copy_extra(const Checkpoint *checkpoint, weft_binding *extra) {
    for (int i = 0; i < checkpoint->count; i++) {
        const Tensor *stored = &checkpoint->entries[i].tensor;
        if (checkpoint->entries[i].role != ROLE_EXTRA ||
            strcmp(checkpoint->entries[i].name, extra->name) != 0)
            continue;
        if (weft_tensor_create((weft_type)stored->dtype, (size_t)stored->shape.rank,
                               stored->shape.dim, &extra->tensor) != WEFT_OK)
            return false;
        if (tensor_bytes(stored) > 0)
            memcpy(extra->tensor->tensor.data, stored->data, tensor_bytes(stored));
        break;
    }
    return true;
}

static bool check_extras_are_null(const weft_binding *extras, size_t count, Error *error) {
    for (size_t i = 0; i < count; i++)
        if (extras[i].tensor)
            return FAIL(error, STATUS_BAD_ARGUMENT, "the tensor for \"%s\" must be null",
                        extras[i].name);
    return true;
}

/* Machines that share no folder may each have a file of this name. */
static bool check_one_file(Transfer *transfer, Error *error) {
    const weft_communicator *ranks = &transfer->trainer->communicator;
    if (!ranks->size)
        return true;
    int64_t own = transfer->checkpoint.checksum;
    const weft_tensor part = {{DTYPE_I64, SHAPE(1), &own}};
    weft_tensor *all = NULL;
    bool ok = weft_ranks_all_gather(ranks, &part, 0, transfer->patience, &all) == WEFT_OK;
    for (int rank = 1; ok && rank < all->tensor.shape.dim[0]; rank++) {
        const int64_t *checksums = all->tensor.data;
        ok = checksums[rank] == checksums[0] ||
             FAIL(error, STATUS_RANKS_DISAGREE, "%s: rank %d has another checkpoint than rank 0",
                  transfer->path, rank);
    }
    weft_tensor_free(all);
    return ok;
}

static bool adopt(Transfer *transfer) {
    weft_trainer *trainer = transfer->trainer;
    if (weft_trainer_set(trainer, transfer->tensors, (size_t)transfer->count) != WEFT_OK) {
        trainer->is_broken = true;
        return false;
    }
    trainer->steps = transfer->checkpoint.steps;
    trainer->batches = transfer->checkpoint.batches;
    trainer->pending = (int)transfer->checkpoint.pending;
    trainer->lacks_gradients = trainer->lacks_gradients && trainer->pending == 0;
    trainer->gradient_norm = transfer->checkpoint.gradient_norm;
    return true;
}

weft_status weft_trainer_load_checkpoint(weft_trainer *trainer, const char *path,
                                         weft_binding *extras, size_t extra_count) {
    if (!GIVEN(trainer))
        return WEFT_BAD_ARGUMENT;
    Error *error = thread_error();
    Transfer transfer = {trainer, path};
    bool is_ready = start_transfer(&transfer, error) && GIVEN(path) &&
                    check_extra_names(extras, extra_count, error) &&
                    check_extras_are_null(extras, extra_count, error);
    ModelFiles *file = is_ready ? files_open(path, error) : NULL;
    bool ok = is_ready && (file || FAIL_IN(error, "%s", path)) &&
              checkpoint_parse(file->main, path, &transfer.arena, &transfer.checkpoint, error) &&
              match_entries(&transfer, error);
    for (size_t i = 0; ok && i < extra_count; i++)
        ok = copy_extra(&transfer.checkpoint, &extras[i]);
    ok = on_all_ranks(&transfer, ok) && check_one_file(&transfer, error) &&
         on_all_ranks(&transfer, adopt(&transfer));
    for (size_t i = 0; is_ready && !ok && i < extra_count; i++) {
        weft_tensor_free(extras[i].tensor);
        extras[i].tensor = NULL;
    }
    files_close(file);
    return end_transfer(&transfer, ok);
}
