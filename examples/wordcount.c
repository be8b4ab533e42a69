// Finds the most common words in a made-up text, more slowly than it should.
// Profile it with `cargo xtask run`, find the line to blame, mend it, and compare with `spent diff`.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BUCKETS 65536
#define VOCABULARY 60000
#define WORDS_PER_CHAPTER 15000
#define CHAPTERS 40

struct entry {
    struct entry *next;
    long count;
    char word[16];
};

static struct entry *table[BUCKETS];
static struct entry *ranking[VOCABULARY];
static size_t distinct;

__attribute__((noinline)) static void next_word(char *word) {
    // A product of two numbers makes some words far more common than others.
    unsigned long number = (random() % VOCABULARY) * (random() % VOCABULARY) / VOCABULARY;
    for (number = number * 7919 + 676; number; number /= 26) *word++ = 'a' + number % 26;
    *word = '\0';
}

static unsigned hash(const char *word) {
    unsigned sum = 0;
    while (*word) sum += *word++;  // With `sum = sum * 31 + ...`, words would fill the whole table.
    return sum % BUCKETS;
}

__attribute__((noinline)) static struct entry *look_up(const char *word) {
    struct entry **bucket = &table[hash(word)];
    for (struct entry *entry = *bucket; entry; entry = entry->next)
        if (entry->word[0] == word[0] && strcmp(entry->word, word) == 0) return entry;

    struct entry *entry = calloc(1, sizeof *entry);
    if (!entry) abort();
    strcpy(entry->word, word);
    entry->next = *bucket;
    return *bucket = ranking[distinct++] = entry;
}

__attribute__((noinline)) static void read_chapter(void) {
    char word[16];
    for (int i = 0; i < WORDS_PER_CHAPTER; i++) {
        next_word(word);
        look_up(word)->count++;
    }
}

static int by_count(const void *left, const void *right) {
    const struct entry *a = *(struct entry *const *)left, *b = *(struct entry *const *)right;
    return a->count != b->count ? (a->count < b->count ? 1 : -1) : strcmp(a->word, b->word);
}

__attribute__((noinline)) static const struct entry *most_common(void) {
    qsort(ranking, distinct, sizeof *ranking, by_count);
    return ranking[0];
}

int main(void) {
    const struct entry *top = NULL;
    for (int chapter = 0; chapter < CHAPTERS; chapter++) {
        read_chapter();
        top = most_common();
    }
    printf("%zu distinct words; the most common is \"%s\", %ld times\n", distinct, top->word, top->count);
}
