#include "agent/supervisor/engine.h"

#include "agent/console/remote.h"
#include "agent/remote.h"
#include "feed/feed.h"

static struct feed *open_feed(void *publisher, const char *reader)
{
    return publisher_feed(publisher, reader);
}

static bool is_capturing(void *publisher)
{
    return publisher_is_capturing(publisher);
}

static bool answer_query(void *scope, const char *question, struct receiver peer, const struct stop *stop,
                         struct error *err)
{
    return console_answer_peer(*(const struct console_scope *)scope, question, peer, stop, err);
}

static void serve(struct engine *engine, const struct task_config *config, const char *folder)
{
    engine->journal = (struct console_scope){.publication = &config->section.publication,
                                             .folder = folder,
                                             .journal = publisher_journal(engine->publisher),
                                             .knows_rules = true,
                                             .journal_max_cost = config->section.max_query_cost};
    uint64_t max_rate = config->section.max_rate;
    struct offer_options offer = remote_offer_options(config);
    engine->service = service_new((struct feed_source){open_feed, is_capturing, engine->publisher},
                                  (struct answerer){answer_query, &engine->journal},
                                  max_rate != SIZE_UNLIMITED ? max_rate : 0);
    directory_publish(engine->directory, config->name, engine->service);
    if (offer.url != NULL)
        engine->offer = offer_open(&offer, engine->service);
}

bool engine_open(struct engine *engine, const struct task_config *config, const char *folder,
                 const struct engine *upstream, struct directory *directory, struct error *err)
{
    engine->directory = directory;
    if (config->kind == TASK_PUBLICATION) {
        if ((engine->publisher = publisher_open(&config->section.publication, folder, err)) != NULL)
            serve(engine, config, folder);
        return engine->publisher != NULL;
    }
    if (upstream != NULL)
        publisher_expect(upstream->publisher, config->name);
    if (config->feed.kind != FEED_KAFKA)
        engine->feed = upstream != NULL ? publisher_feed(upstream->publisher, config->name)
                                        : remote_open_feed(config, directory);
    engine->subscription = subscription_open(&config->section.subscription, folder, engine->feed, err);
    if (engine->subscription == NULL)
        engine_close(engine);
    return engine->subscription != NULL;
}

void engine_close(struct engine *engine)
{
    subscription_close(engine->subscription);
    feed_close(engine->feed);
    offer_close(engine->offer);
    if (engine->service != NULL)
        directory_withdraw(engine->directory, engine->service);
    service_free(engine->service);
    publisher_close(engine->publisher);
    *engine = (struct engine){0};
}

void engine_run(const struct engine *engine, const struct stop *stop, struct error *err)
{
    if (engine->publisher != NULL)
        publisher_run(engine->publisher, stop, err);
    else
        engine->subscription->ask->run(engine->subscription, stop, err);
}

int64_t engine_rest(const struct engine *engine, const struct stop *stop)
{
    return engine->publisher != NULL ? publisher_tend_source(engine->publisher, stop) : INT32_MAX;
}

json_t *engine_status(const struct engine *engine, bool is_brief, struct task_standing *standing)
{
    if (engine->publisher == NULL)
        return engine->subscription->ask->status(engine->subscription, is_brief, standing);
    *standing = (struct task_standing){.state = publisher_is_capturing(engine->publisher) ? TASK_STREAMING
                                                                                          : TASK_STARTING};
    json_t *status = publisher_status(engine->publisher, is_brief);
    json_object_set_new(status, "offer", engine->offer != NULL ? offer_status(engine->offer) : json_null());
    return status;
}

bool engine_is_offline(const struct engine *engine)
{
    char words[512];
    return engine->feed != NULL &&
           engine->feed->ask->waiting_for(engine->feed, words, sizeof words) == FEED_OFFLINE;
}

bool engine_answer(const struct engine *engine, enum answer answer, const char *id, bool dry_run)
{
    return engine->publisher != NULL
               ? publisher_answer(engine->publisher, answer, id, dry_run)
               : engine->subscription->ask->answer(engine->subscription, answer, id, dry_run);
}
