DO $$ BEGIN
    -- IF NOT EXISTS alone fails when two sessions create the table at once.
    PERFORM pg_advisory_xact_lock(hashtext('cache_outbox'));
    CREATE TABLE IF NOT EXISTS cache_outbox (
        id         BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        version    INTEGER NOT NULL,
        namespace  TEXT NOT NULL,
        kind       TEXT NOT NULL,
        cache      TEXT NOT NULL,
        key        TEXT NOT NULL,
        created_at TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp()
    );
END $$;
