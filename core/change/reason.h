/* The reasons of stale tables, alterations and gaps that code acts on. Journals, topics, targets and peers
 * have a reason as text. Whoever takes one in turns it into a code, and decides by that. */
#ifndef RUNNEL_REASON_H
#define RUNNEL_REASON_H

enum reason_code {
    REASON_OTHER, /* its text is only for people */

    /* Of NOTICE_STALE. */
    REASON_COLUMNS,    /* they changed, and that is the only cause: no stored row was rewritten */
    REASON_RULES,      /* the configuration publishes other rows or columns of it */
    REASON_NEW_TABLE,  /* the name has another oid */
    REASON_NEW_KEY,    /* it was made anew, so the same values may name other rows */
    REASON_DIFFERENCE, /* a proof found one. It is routine, so it stands only while no other change can have
                          been missed. */

    /* Of NOTICE_GONE for its former name, and of NOTICE_ADDED or NOTICE_STALE for its new one. Whoever tells
     * tables by their oids has missed nothing. */
    REASON_RENAMED,

    /* Of NOTICE_ALTERED. */
    REASON_ALTERED_COLUMNS,
    REASON_ALTERED_LABELS,
    REASON_ALTERED_TYPES,
    REASON_ALTERED_OBJECTS, /* of any kind, anywhere. It names any table, and is for `schema: full` */
    REASON_ALTERED_PARTITIONS,
    REASON_ALTERED_SEQUENCES, /* by TRUNCATE ... RESTART IDENTITY */

    REASON_UNSENT_INSERTS, /* of NOTICE_WRITTEN */
    /* Of a gap. */
    REASON_JOURNAL_IS_NEW, /* the marker is from before the publisher's state folder */
    REASON_DIVERGES,       /* the marker is of another history */
};

/* How it is stored and sent. Not for REASON_OTHER. */
const char *reason_text(enum reason_code code);
enum reason_code reason_code_of(const char *text);

#endif
