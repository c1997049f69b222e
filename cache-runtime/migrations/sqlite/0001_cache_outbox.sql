CREATE TABLE IF NOT EXISTS cache_outbox (
    -- Without AUTOINCREMENT an id is used again, and a slow relay could delete a row that it never saw.
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    version    INTEGER NOT NULL,
    namespace  TEXT NOT NULL,
    kind       TEXT NOT NULL,
    cache      TEXT NOT NULL,
    key        TEXT NOT NULL,
    created_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
