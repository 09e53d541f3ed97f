#include "core/base/text.h"
#include "core/pg/url.h"
#include "tests/unit/unit.h"

#include <stdlib.h>
#include <string.h>

/* Every password here is made of this word, which nothing else contains. */
#define SECRET "xyzzy"

static struct error err;

static void assert_gives(char *(*function)(const char *), const char *url, const char *wanted)
{
    ASSERT_OK(url_check(url, &err), &err);
    char *text = function(url);
    ck_assert_str_eq(text, wanted);
    free(text);
}

static void assert_keeps_secret(const char *url)
{
    if (!url_check(url, &err)) {
        ck_assert_int_eq(err.kind, ERROR_USAGE);
        ck_assert_msg(strstr(err.message, SECRET) == NULL, "%s gives %s", url, err.message);
        ck_assert(strstr(err.detail, SECRET) == NULL && strstr(err.hint, SECRET) == NULL);
        return;
    }
    char *label = url_label(url);
    char *stored = url_without_password(url);
    ck_assert_msg(strstr(label, SECRET) == NULL, "%s is labelled %s", url, label);
    ck_assert_msg(strstr(stored, SECRET) == NULL, "%s is stored as %s", url, stored);
    free(stored);
    free(label);
}

START_TEST(test_label_names_user_host_port_and_database)
{
    assert_gives(url_label, "postgresql://ann:" SECRET "@db.example:5433/shop", "ann@db.example:5433/shop");
    assert_gives(url_label, "postgres://a:1,b:2/shop?password=" SECRET "@", "a,b:1,2/shop");
    assert_gives(url_label, "postgresql://ann%40corp@db/a%40b", "ann@corp@db/a@b");
    assert_gives(url_label, "postgresql:///shop?host=/run/a@b&user=ann@corp", "ann@corp@/run/a@b/shop");
    assert_gives(url_label, "postgresql://%40abstract/shop", "@abstract/shop");
    assert_gives(url_label, "host=db dbname=shop password='password=" SECRET "'", "db/shop");
    assert_gives(url_label, "service=main", "main/");
    assert_gives(url_label, "shop", "/shop");
}
END_TEST

START_TEST(test_stored_form_keeps_all_but_secrets)
{
    assert_gives(url_without_password,
                 "postgresql://ann:" SECRET "@db/shop?sslpassword=" SECRET "&sslmode=require",
                 "user='ann' dbname='shop' host='db' sslmode='require'");
    assert_gives(url_without_password, "postgresql:///it's%5C", "dbname='it\\'s\\\\'");
    assert_gives(url_label, "dbname='it\\'s\\\\'", "/it's\\");
    assert_gives(url_without_password, "password=" SECRET, "postgresql://");
}
END_TEST

START_TEST(test_password_is_found_in_every_form)
{
    ck_assert(url_has_password("postgresql://ann:x@db") && url_has_password("postgresql://db/?password=x"));
    ck_assert(url_has_password("host=db password=x"));
    ck_assert(!url_has_password("postgresql://ann@db") && !url_has_password("postgresql://ann:@db"));
}
END_TEST

START_TEST(test_misspelled_option_is_named)
{
    ck_assert(!url_check("postgresql://ann:" SECRET "@db/shop?sslmod=require", &err));
    ck_assert_ptr_nonnull(strstr(err.message, "sslmod"));
    ck_assert(!url_check("", &err));
}
END_TEST

START_TEST(test_mistyped_url_is_refused_without_its_password)
{
    static const char *const wrong[] = {
        "postgresql://ann:a@" SECRET "@db/shop",
        "postgresql://ann:" SECRET "/a@db/shop",
        "postgresql://ann:12/" SECRET "@db/shop",
        "postgresql://ann%40corp:12/" SECRET "@db/shop",
        "postgresql://ann:a@%2F" SECRET "@db/shop",
        "postgresql://ann:" SECRET "%zz@db/shop",
        "postgresql://ann:" SECRET "@[::1/shop",
        "postgresql://ann:" SECRET,
        "postgresql://db?password=" SECRET "@a",
        "postgresql://db:5432?password=a@" SECRET,
        "postgresql://db/shop&password=" SECRET,
        "postgresql://ann@db/shop?password=a&" SECRET "=b",
        "postgresql:/ann:" SECRET "@db/shop",
        "mysql://ann:" SECRET "@db/shop?ssl=1",
        "ann:" SECRET "@db",
        "host=db password=a " SECRET,
        "host=db password='" SECRET,
        "host=db user= password=" SECRET,
        "host=db;Password=" SECRET,
        "dbname=postgresql://ann:" SECRET "@db/shop",
    };
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        assert_keeps_secret(wrong[i]);
        ck_assert_msg(!url_check(wrong[i], &err), "took %s", wrong[i]);
    }
}
END_TEST

START_TEST(test_no_unescaped_password_leaks)
{
    static const char *const pieces[] = {SECRET, SECRET, SECRET, "12", "@", "/",  ":", "?",  "&", "=", "#",
                                         "%",    "%40",  "%2F",  " ",  ",", "\"", "'", "\\", "[", "]"};
    static const char *const forms[][2] = {
        {"postgresql://ann:", "@db/shop"}, {"postgresql://ann%40corp:", "@db:5432/shop?sslmode=require"},
        {"postgresql://ann:", "@db"},      {"postgresql://ann@db/shop?password=", ""},
        {"postgresql://db?password=", ""}, {"host=db password=", " dbname=shop"},
    };
    for (int round = 0; round < 20000; round++) {
        const char *const *form = forms[unit_random_below(COUNT_OF(forms))];
        char url[256];
        text_copy(url, sizeof url, form[0]);
        for (size_t left = 1 + unit_random_below(6); left > 0; left--)
            text_copy(url + strlen(url), 16, pieces[unit_random_below(COUNT_OF(pieces))]);
        text_copy(url + strlen(url), 64, form[1]);
        assert_keeps_secret(url);
    }
}
END_TEST

int main(void)
{
    return UNIT_RUN("url", test_label_names_user_host_port_and_database,
                    test_stored_form_keeps_all_but_secrets, test_password_is_found_in_every_form,
                    test_misspelled_option_is_named, test_mistyped_url_is_refused_without_its_password,
                    test_no_unescaped_password_leaks);
}
