-- Version 1 of the store. A later version adds a migration; this file never changes.

CREATE TABLE runs (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    matrix TEXT NOT NULL,
    purpose TEXT NOT NULL,   -- 'run', 'search' or 'report'
    selection TEXT NOT NULL, -- a digest of what was asked, for resuming
    started INTEGER NOT NULL, -- Unix milliseconds
    info TEXT NOT NULL,      -- RunInfo
    handle TEXT              -- the engine's batch, while one is submitted
);

-- Hosts, environments, cell specs and probes, each once.
CREATE TABLE documents (
    digest TEXT PRIMARY KEY,
    json TEXT NOT NULL
);

CREATE TABLE results (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    position INTEGER NOT NULL, -- in the plan
    cell TEXT NOT NULL,
    host TEXT,
    final INTEGER NOT NULL,    -- 0 for one of several repeats, and for a result that was replaced
    verdict TEXT NOT NULL,
    evidence TEXT,
    gpu_used INTEGER,
    signature TEXT,
    inputs TEXT,
    environment TEXT,
    spec TEXT,
    probe TEXT,
    detail TEXT NOT NULL       -- CellResult
);
CREATE INDEX results_of_run ON results (run, final, cell, verdict, evidence, gpu_used, signature);
CREATE INDEX results_of_cell ON results (cell, inputs);

CREATE TABLE searches (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    json TEXT NOT NULL -- Search
);
