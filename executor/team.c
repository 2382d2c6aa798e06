/* Whether the devices can run collectives, and the team in which they do. All ranks decide alike.
 */
#include "executor/plan.h"

#include <stdio.h>
#include <string.h>

/* What a rank says of its devices. */
typedef struct {
    Hardware hardware[MAX_DEVICES];
    char obstacle[OBSTACLE_BYTES]; /* or empty */
} Offer;

static const Teams *common_teams(const Executor *executor) {
    const Backend *common = NULL;
    for (int i = 0; i < executor->device_count; i++) {
        const Backend *backend = executor->devices[i]->backend;
        if (backend && common && backend != common)
            return NULL;
        common = backend ? backend : common;
    }
    return common && executor->device_count > 1 ? common->teams : NULL;
}

static bool shares_hardware(const Hardware *hardware, int count) {
    for (int i = 0; i < count; i++)
        for (int earlier = 0; earlier < i; earlier++)
            if (memcmp(&hardware[earlier], &hardware[i], sizeof(Hardware)) == 0)
                return true;
    return false;
}

static bool merge_offers(const Executor *executor, Offer *offer, Error *error) {
    Statement mine = {(const char *)offer, sizeof *offer};
    const Statement *all = peers_meet(executor->peers, TOPIC_CREATE, true, mine, error);
    int each = executor->device_count / peers_count(executor->peers);
    for (int rank = peers_count(executor->peers) - 1; all && rank >= 0; rank--) {
        Offer other;
        memcpy(&other, all[rank].data, sizeof other);
        memcpy(&offer->hardware[rank * each], &other.hardware[rank * each],
               (size_t)each * sizeof(Hardware));
        if (*other.obstacle)
            memcpy(offer->obstacle, other.obstacle, sizeof other.obstacle);
    }
    return all != NULL;
}

bool executor_enlist(Executor *executor, Error *error) {
    const Teams *teams = common_teams(executor);
    if (!teams)
        return true;
    Offer offer = {0};
    for (int i = 0; i < executor->device_count; i++)
        if (executor->devices[i]->backend)
            offer.hardware[i] = teams->hardware(executor->devices[i]);
    Error reason;
    if (!teams->are_available(&reason))
        (void)snprintf(offer.obstacle, sizeof offer.obstacle, "%.*s",
                       (int)sizeof offer.obstacle - 1, reason.message);
    if (executor->peers && !merge_offers(executor, &offer, error))
        return false;
    if (shares_hardware(offer.hardware, executor->device_count))
        return true;
    memcpy(executor->team_obstacle, offer.obstacle, sizeof offer.obstacle);
    executor->teams = *offer.obstacle ? NULL : teams;
    return true;
}

void plan_note(const Plan *plan, Text *text) {
    if (plan->wants_team && *plan->executor->team_obstacle)
        text_format(text, "AllReduce and AllGather use plain copies: %s\n",
                    plan->executor->team_obstacle);
}

static bool invite(const Plan *plan, Invitation *invitation, Error *error) {
    bool ok = !is_local(plan, 0) || plan->executor->teams->invite(invitation, error);
    if (!plan->peers)
        return ok;
    Statement mine = {(const char *)invitation, sizeof *invitation};
    const Statement *all = peers_meet(plan->peers, TOPIC_TEAM, ok, mine, error);
    if (all)
        memcpy(invitation, all[0].data, sizeof *invitation);
    return all != NULL;
}

bool team_assemble(const Plan *plan, Error *error) {
    Executor *executor = plan->executor;
    Invitation invitation = {0};
    if (!has_collectives(plan) || executor->team)
        return true;
    if (!invite(plan, &invitation, error))
        return false;
    Watch *watch = executor->watch;
    int64_t patience = watch && watch->timeout && !watch->is_for_one_call ? 0 : DEFAULT_PATIENCE;
    executor->team = executor->teams->assemble(executor->devices, executor->device_count,
                                               &invitation, patience, error);
    bool ok = executor->team || !watch_explain(watch, error);
    if (plan->peers)
        ok = peers_agree(plan->peers, TOPIC_TEAM, ok, error);
    if (!ok)
        team_disband(executor, true);
    return ok && executor->team;
}

void team_disband(Executor *executor, bool aborts) {
    if (executor->team)
        executor->teams->disband(executor->team, aborts);
    executor->team = NULL;
}
