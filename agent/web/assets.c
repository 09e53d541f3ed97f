#include "agent/web/assets.h"

#include "core/base/text.h"

#define SCRIPT "text/javascript; charset=utf-8"

/* clang-format off */
#define EACH_FILE(DO) \
    DO(index, html, "text/html; charset=utf-8") \
    DO(style, css, "text/css; charset=utf-8") \
    DO(icon, svg, "image/svg+xml") \
    DO(agent, js, SCRIPT) \
    DO(charts, js, SCRIPT) \
    DO(console, js, SCRIPT) \
    DO(dom, js, SCRIPT) \
    DO(format, js, SCRIPT) \
    DO(main, js, SCRIPT) \
    DO(peers, js, SCRIPT) \
    DO(problems, js, SCRIPT) \
    DO(tasks, js, SCRIPT)

#define EMBED(name, ending, type) \
    __asm__(".pushsection .rodata\n" \
            "asset_" #name ": .incbin \"agent/web/page/" #name "." #ending "\"\n" \
            ".byte 0\n" \
            ".popsection"); \
    extern const char asset_##name[] __attribute__((visibility("hidden")));

#define ROW(name, ending, type) {"/page/" #name "." #ending, type, asset_##name},
/* clang-format on */

EACH_FILE(EMBED)

static const struct asset {
    const char *path;
    const char *type;
    const char *text;
} assets[] = {EACH_FILE(ROW)};

bool assets_serve(const char *path, struct page *page)
{
    for (const struct asset *asset = assets; asset < assets + COUNT_OF(assets); asset++) {
        if (text_equal(path, asset->text == asset_index ? "/" : asset->path)) {
            page->type = asset->type;
            buffer_add_text(&page->body, asset->text);
            return true;
        }
    }
    return false;
}
