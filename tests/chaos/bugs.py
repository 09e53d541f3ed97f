"""Deliberate bugs, each of which a chaos run must find."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Edit:
    """`search` must occur exactly once in the file."""

    path: str
    search: str
    replace: str


@dataclasses.dataclass(frozen=True)
class Bug:
    name: str
    kinds: list[str]  # of the faults that bring it out
    edits: list[Edit]


BUGS = [
    # The blocks are written first, so that no kill shows it: only a power cut does.
    Bug(
        "confirm-before-sync",
        ["power-cut"],
        [
            Edit(
                "publisher/capture/capture.c",
                "if (publisher->config->durable || retention_source_is_overfull(",
                """struct error ignored;
                if (!capture->decoder->in_transaction && builder_seal(capture->decoder->builder, &ignored))
                    return GREATER(head.commit.end_lsn, capture->decoder->transaction.end_lsn);
                if (publisher->config->durable || retention_source_is_overfull(""",
            ),
        ],
    ),
    Bug(
        "repeats-not-dropped",
        ["kill-agent", "kill-source"],
        [
            Edit(
                "publisher/capture/decoder.c",
                "return decoder->is_repeat || builder_add(",
                "return builder_add(",
            ),
            Edit(
                "publisher/capture/decoder.c",
                "return decoder->is_repeat && (",
                "return false && (",
            ),
            Edit(
                "publisher/capture/decoder.c",
                "&decoder->journal_end);\n        return true;",
                "&decoder->journal_end);\n"
                "return builder_commit(decoder->builder, decoder->transaction.end_lsn, err);",
            ),
        ],
    ),
    Bug(
        "marker-outside-transaction",
        ["crash-point"],
        [
            Edit(
                "subscriber/sinks/postgres/writer.c",
                "(batch->ends_in_transaction || send_marker(writer, batch, err))",
                """(batch->ends_in_transaction || writer->has_miscounted ||
                (pipeline_drain(&writer->pipeline, err) &&
                pg_exec(writer->target->pg, err, "COMMIT; BEGIN") && send_marker(writer, batch, err)))""",
            ),
        ],
    ),
    Bug(
        "fold-forgets-large-values",
        ["kill-agent"],
        [
            Edit(
                "subscriber/stream/fold.c",
                "row->tuple = merge(fold, batch, change, row->tuple);",
                "row->tuple = merge(fold, batch, change, change->new_tuple);",
            ),
        ],
    ),
    Bug(
        "gap-raises-no-doubt",
        ["drop-slot"],
        [
            Edit(
                "subscriber/sinks/postgres/sink.c",
                "table_record_mark_stale(table, gap->reason, goes_on ? 0 : STALE_SUSPENDS);",
                "",
            )
        ],
    ),
]
