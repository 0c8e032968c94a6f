#include "driver.h"
#include "sqlite3.h"

/* A database in memory asks its file system for nothing else. */
static int no_randomness(sqlite3_vfs *system, int size, char *bytes) {
    memset(bytes, 0, size);
    return size;
}

int sqlite3_os_init(void) {
    static sqlite3_vfs system = {.iVersion = 1, .mxPathname = 64, .zName = "none", .xRandomness = no_randomness};
    return sqlite3_vfs_register(&system, 1);
}

int sqlite3_os_end(void) {
    return SQLITE_OK;
}

static int take_row(void *digest, int count, char **values, char **names) {
    for (int at = 0; at < count; at++)
        if (values[at]) *(uint64_t *)digest = mix(*(uint64_t *)digest, values[at], strlen(values[at]));
    return 0;
}

static const char *const queries[] = {
    "CREATE INDEX by_note ON orders(note)",
    "SELECT customer, count(*), sum(amount) FROM orders GROUP BY customer ORDER BY 3 DESC, 1 LIMIT 20",
    "SELECT count(*) FROM orders WHERE note LIKE '%ea%' AND amount BETWEEN 100 AND 800",
    "SELECT count(*), max(b.note) FROM orders a JOIN orders b ON a.customer = b.id WHERE a.amount > b.amount",
    "UPDATE orders SET amount = amount * 3 / 2, note = upper(note) WHERE id % 3 = 0",
    "DELETE FROM orders WHERE amount < 200",
    "SELECT id, note FROM orders ORDER BY amount, note, id LIMIT 50 OFFSET 10",
};

/* Fills a table with 100 rows for each step of the scale, then queries and changes it. */
static void work(unsigned scale) {
    unsigned rows = 100 * scale;
    const char *text = (char *)make_text(4 * rows + 32);
    sqlite3 *base;
    sqlite3_stmt *insert;
    CHECK(sqlite3_open(":memory:", &base) == SQLITE_OK);
    CHECK(sqlite3_exec(base,
                       "CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, amount INTEGER, note TEXT);"
                       "CREATE INDEX by_customer ON orders(customer); BEGIN",
                       NULL, NULL, NULL) == SQLITE_OK);
    CHECK(sqlite3_prepare_v2(base, "INSERT INTO orders VALUES(NULL, ?, ?, ?)", -1, &insert, NULL) == SQLITE_OK);
    for (unsigned row = 0; row < rows; row++) {
        sqlite3_bind_int(insert, 1, random_below(rows / 4));
        sqlite3_bind_int(insert, 2, random_below(1000));
        sqlite3_bind_text(insert, 3, text + 4 * row, 8 + random_below(24), SQLITE_STATIC);
        CHECK(sqlite3_step(insert) == SQLITE_DONE);
        sqlite3_reset(insert);
    }
    for (unsigned at = 0; at < sizeof queries / sizeof *queries; at++) {
        uint64_t digest = 0;
        CHECK(sqlite3_exec(base, queries[at], take_row, &digest, NULL) == SQLITE_OK);
        print_number("query", digest + sqlite3_total_changes(base));
    }
}
