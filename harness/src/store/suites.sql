-- Version 2 adds the results of single tests. Lists and sheets are kept once, as JSON under zstd.

CREATE TABLE test_lists (
    digest TEXT PRIMARY KEY,
    ids BLOB NOT NULL
);

CREATE TABLE test_sheets (
    digest TEXT PRIMARY KEY,
    list TEXT NOT NULL,
    sheet BLOB NOT NULL -- StoredSheet
);

ALTER TABLE results ADD COLUMN sheet TEXT;
CREATE INDEX results_with_tests ON results (run, final, cell, sheet) WHERE sheet IS NOT NULL;
