/* Prints a query's rows on standard output. */
#ifndef RUNNEL_COMMANDS_ROWS_H
#define RUNNEL_COMMANDS_ROWS_H

#include "core/base/buffer.h"

enum rows_format {
    ROWS_TABLE,
    ROWS_JSON,
    ROWS_CSV,
};

/* Zeroed but for the first two. */
struct rows_printer {
    enum rows_format format;
    bool is_raw;     /* CSV has the values as they are, though a spreadsheet may run one as a formula */
    json_t *columns; /* as the console gives them, like the rows */
    size_t *widths;  /* NULL until the header is printed */
    struct buffer line;
};

/* The first call prints the header. A table takes its widths from those rows. */
void rows_print(struct rows_printer *printer, const json_t *rows);
void rows_free(struct rows_printer *printer);

#endif
