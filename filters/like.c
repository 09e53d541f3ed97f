#include "filters/like.h"

bool like_is_valid(struct bytes pattern)
{
    size_t at = 0;
    while (at < pattern.size)
        at += pattern.data[at] == '\\' ? 2 : 1;
    return at == pattern.size;
}

static size_t after_character(struct bytes text, size_t at)
{
    do
        at++;
    while (at < text.size && ((unsigned char)text.data[at] & 0xC0) == 0x80);
    return at;
}

/* On a mismatch only the latest % takes one character more: whatever an earlier one could take, so can it. */
bool like_matches(struct bytes text, struct bytes pattern)
{
    size_t in_text = 0;
    size_t in_pattern = 0;
    size_t retry_text = 0;
    size_t retry_pattern = 0; /* zero before the first % */
    while (in_text < text.size) {
        bool has_more = in_pattern < pattern.size;
        size_t escape = has_more && pattern.data[in_pattern] == '\\';
        if (has_more && pattern.data[in_pattern] == '%') {
            retry_pattern = ++in_pattern;
            retry_text = in_text;
            if (in_pattern == pattern.size)
                return true;
        } else if (has_more && pattern.data[in_pattern] == '_') {
            in_pattern++;
            in_text = after_character(text, in_text);
        } else if (has_more && pattern.data[in_pattern + escape] == text.data[in_text]) {
            in_pattern += 1 + escape;
            in_text++;
        } else if (retry_pattern > 0) {
            in_pattern = retry_pattern;
            in_text = retry_text = after_character(text, retry_text);
        } else {
            return false;
        }
    }
    while (in_pattern < pattern.size && pattern.data[in_pattern] == '%')
        in_pattern++;
    return in_pattern == pattern.size;
}
