#include "subscriber/answers.h"

#include "core/base/clock.h"
#include "core/base/memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Of an answer to a question that only the publisher has asked so far. */
#define UNASKED_LIFETIME_MS 600000

struct given {
    enum answer answer;
    char id[ERROR_ID_SIZE]; /* "" stands for any */
    int64_t expires_ms;
};

/* Each table that is held has its own. */
#define MAX_QUESTIONS 256

struct question {
    char id[ERROR_ID_SIZE];
    unsigned possible; /* answers to it */
};

struct answers {
    pthread_mutex_t lock;
    struct question questions[MAX_QUESTIONS]; /* in a ring */
    size_t asked;
    struct given *given;
    size_t count;
};

struct answers *answers_new(void)
{
    struct answers *answers = memory_new(sizeof *answers);
    pthread_mutex_init(&answers->lock, NULL);
    return answers;
}

void answers_free(struct answers *answers)
{
    pthread_mutex_destroy(&answers->lock);
    free(answers->given);
    free(answers);
}

/* With the lock. Given no id, the latest that takes the answer. */
static struct question *find_question(struct answers *answers, const char *id, enum answer answer)
{
    for (size_t age = 1; age <= LESSER(answers->asked, MAX_QUESTIONS); age++) {
        struct question *question = &answers->questions[(answers->asked - age) % MAX_QUESTIONS];
        if (id != NULL ? text_equal(question->id, id) : (question->possible & answer) != 0)
            return question;
    }
    return NULL;
}

bool answers_has(struct answers *answers, const char *id, enum answer answer)
{
    bool is_given = false;
    pthread_mutex_lock(&answers->lock);
    for (size_t i = 0; i < answers->count && !is_given; i++) {
        struct given *given = &answers->given[i];
        is_given = given->answer == answer && clock_steady_ms() < given->expires_ms &&
                   (given->id[0] == '\0' || text_equal(given->id, id));
        if (is_given)
            text_copy(given->id, sizeof given->id, id);
    }
    if (!is_given) {
        struct question *question = find_question(answers, id, answer);
        if (question == NULL) {
            question = &answers->questions[answers->asked++ % MAX_QUESTIONS];
            *question = (struct question){0};
            text_copy(question->id, sizeof question->id, id);
        }
        question->possible |= answer;
    }
    pthread_mutex_unlock(&answers->lock);
    return is_given;
}

void answers_withdraw_questions(struct answers *answers)
{
    pthread_mutex_lock(&answers->lock);
    answers->asked = 0;
    pthread_mutex_unlock(&answers->lock);
}

void answers_use_up(struct answers *answers, const char *id)
{
    pthread_mutex_lock(&answers->lock);
    size_t kept = 0;
    for (size_t i = 0; i < answers->count; i++)
        if (!text_equal(answers->given[i].id, id))
            answers->given[kept++] = answers->given[i];
    answers->count = kept;
    struct question *question = find_question(answers, id, ANSWER_ACCEPT);
    if (question != NULL)
        question->possible = 0;
    pthread_mutex_unlock(&answers->lock);
}

bool answers_give(struct answers *answers, enum answer answer, const char *id, bool dry_run)
{
    pthread_mutex_lock(&answers->lock);
    const struct question *question = find_question(answers, id, answer);
    bool is_asked = question != NULL && (question->possible & answer) != 0;
    if (!dry_run && (is_asked || answer != ANSWER_SKIP)) {
        struct given *given = ARRAY_PUSH(answers->given, answers->count);
        given->answer = answer;
        given->expires_ms = is_asked ? INT64_MAX : clock_steady_ms() + UNASKED_LIFETIME_MS;
        text_copy(given->id, sizeof given->id, is_asked ? question->id : id != NULL ? id : "");
    }
    pthread_mutex_unlock(&answers->lock);
    return is_asked;
}

void answers_address_fix(char *fix, const char *name)
{
    size_t own = strcspn(name, "#");
    for (char *at = fix; name[own] != '\0' && (at = strstr(at, name)) != NULL;)
        memmove(at + own, at + strlen(name), strlen(at + strlen(name)) + 1);
}
