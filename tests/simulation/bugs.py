"""Deliberate bugs, each of which the simulation must find."""

from tests.chaos import bugs as chaos

SIMULATED = ("subscriber/engine/", "subscriber/stream/")


def bug(name: str, file: str, search: str, replace: str) -> chaos.Bug:
    return chaos.Bug(name, [], [chaos.Edit(f"subscriber/{file}", search, replace)])


BUGS = [
    *(each for each in chaos.BUGS if all(edit.path.startswith(SIMULATED) for edit in each.edits)),
    # The engine's likenesses of those that the chaos run has in other layers.
    bug(
        "acknowledge-before-durable",
        "engine/lanes.c",
        "sink->commit_by_ms == 0)\n        engine_note_durable(engine);",
        "true)\n        engine->context.feed->ask->acknowledge(engine->context.feed,\n"
        "            (struct marker[]){state_oldest_position(engine->state)});",
    ),
    bug(
        "stream-takes-repeats",
        "stream/sequence.c",
        "    if (sequence->is_repeat)\n        return true;\n",
        "",
    ),
    bug(
        "marker-behind-rows",
        "engine/state.c",
        "state->marker = batch->end;",
        "state->marker = batch->starts_in_transaction ? state->marker : batch->end;",
    ),
    bug(
        "gap-marks-no-table",
        "engine/gaps.c",
        "bridge_narrowly(engine, &gap, err) : bridge(engine, &gap, err);",
        "bridge_narrowly(engine, &gap, err) : bridge(engine,\n"
        "&(struct gap){gap.kind, reason, head, last->epoch != 0 ? json_object() : NULL, NULL}, err);",
    ),
    # Leaving the stream.
    bug(
        "stream-ignores-snapshot",
        "engine/lanes.c",
        "? slot->job.snapshot.lsn : NO_LIMIT;",
        "? NO_LIMIT : NO_LIMIT;",
    ),
    bug(
        "passed-snapshot-is-used",
        "engine/jobs.c",
        '    log_debug("the stream has passed a snapshot, so another is taken");',
        "    enter(slot, STAGE_ARRIVING);\n"
        "    return engine_flush(engine, err) && kinds[slot->job.kind].arrive(slot, err);",
    ),
    bug(
        "detach-is-not-stored",
        "engine/jobs.c",
        "    if (!engine_commit(engine, err))\n        return false;\n    json_object_update(",
        "    json_object_update(",
    ),
    bug(
        "partner-stays-behind",
        "engine/jobs.c",
        "partners = jobs_with_partners(engine, slot->job.tables);",
        "partners = json_copy(slot->job.tables);",
    ),
    bug("stream-feeds-detached-table", "engine/lanes.c", "options.left_out = lane->tables;", ""),
    bug(
        "stream-waits-for-job",
        "engine/lanes.c",
        "bool rests = is_needless(engine) ||",
        "bool rests = is_needless(engine) || json_object_size(engine->claimed) > 0 ||",
    ),
    # Catching up.
    bug("catch-up-under-job", "engine/lanes.c", " && !labels_have(engine->claimed, table->label) &&", " &&"),
    bug(
        "catch-up-mixes-positions",
        "engine/lanes.c",
        " && table->position.commit.end_lsn == nearest->commit.end_lsn)",
        ")",
    ),
    bug("catch-up-keeps-position", "engine/state.c", "table->position = batch->end;", "(void)table;"),
    bug(
        "lost-catch-up-marks-no-table",
        "engine/gaps.c",
        "bridge_gap(engine->sink, gap, err)",
        "bridge_gap(engine->sink,\n"
        "&(struct gap){gap->kind, gap->reason, gap->head, gap->tables != NULL ? json_object() : NULL}, err)",
    ),
    bug("rested-job-keeps-results", "engine/jobs.c", "    json_object_clear(slot->job.results);\n", ""),
    bug(
        "reader-releases-tables",
        "engine/jobs.c",
        "    /* One that only reads has claimed nothing,",
        "    EACH_LABEL (results, label)\n        if (!job_writes(slot->job.kind))\n"
        "            json_object_del(engine->claimed, label);\n    /*",
    ),
    # Rejoining.
    bug(
        "partner-rejoins-alone",
        "engine/jobs.c",
        "    jobs_leave_out(slot->engine, results, unfinished);\n",
        "",
    ),
    bug(
        "rejoin-keeps-stream",
        "engine/lanes.c",
        "    lanes_close(engine);\n    bell_ring(&engine->wake); /* others may be next */",
        "    lanes_close_catch_up(engine);\n    engine->stream.tables = NULL;",
    ),
    bug(
        "dropped-outsider-is-forgotten",
        "engine/state.c",
        "    if (table_has_position(table))\n        state_want(state, table->label);\n",
        "",
    ),
    bug(
        "held-table-has-no-position",
        "engine/held.c",
        "table->position = engine->state->marker;",
        "(void)table;",
    ),
    # The snapshots of a one-way feed.
    bug("catch-up-passes-snapshot", "engine/unasked.c", "? passed_lsn : 0;", "? passed_lsn : passed_lsn;"),
    bug("rejoined-table-misses-snapshot", "engine/lanes.c", "unasked_note_rejoin(engine, label);", ""),
    bug("stream-passes-successor", "engine/unasked.c", "labels_have(state->replaced, table->label) ||", ""),
    # Acknowledging.
    bug(
        "acknowledge-ignores-positions",
        "engine/engine.c",
        "oldest = state_oldest_position(state);",
        "oldest = state->marker;",
    ),
    # Completeness.
    bug(
        "outsider-counts-as-complete",
        "engine/state.c",
        "TABLE_LIVE && !table_has_position(table) &&",
        "TABLE_LIVE &&",
    ),
    bug("unproven-counts-as-complete", "engine/state.c", " && table->unproven_lsn == 0 &&", " &&"),
    bug(
        "unlisted-counts-as-complete",
        "engine/state.c",
        "time_us == 0 || state_wants_any(state)",
        "time_us == 0",
    ),
    bug(
        "synced-table-is-complete-now",
        "engine/table_sync.c",
        "GREATER(table->complete_us, slot->heard_us)",
        "engine->state->heard_us",
    ),
    bug(
        "proof-answers-later-notice",
        "engine/table_state.c",
        "if (table->unproven_lsn <= lsn)",
        "if (lsn != 0)",
    ),
    bug(
        "heartbeat-outlasts-abort",
        "engine/engine.c",
        "    engine->state->heard_us = engine->durable_heard_us;\n",
        "",
    ),
    bug(
        "status-gives-outsider-the-heartbeat",
        "engine/status.c",
        "table->is_current ? heard_us : table->complete_us",
        "heard_us",
    ),
    bug(
        "verify-includes-outsider",
        "engine/requests.c",
        "table_takes_changes(table) && !table_has_position(table) &&",
        "table_takes_changes(table) &&",
    ),
]
