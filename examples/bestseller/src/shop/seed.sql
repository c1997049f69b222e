-- The schema, and generated data to fill it. No title, order or review is real.

CREATE TABLE shop (id TEXT NOT NULL) STRICT;
INSERT INTO shop VALUES (lower(hex(randomblob(4))));

CREATE TABLE books (
    id INTEGER PRIMARY KEY,
    title TEXT NOT NULL,
    price_cents INTEGER NOT NULL CHECK (price_cents > 0),
    stock INTEGER NOT NULL CHECK (stock >= 0)
) STRICT;

CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    book_id INTEGER NOT NULL REFERENCES books,
    quantity INTEGER NOT NULL,
    total_cents INTEGER NOT NULL,
    placed_at INTEGER NOT NULL
) STRICT;

CREATE TABLE reviews (
    id INTEGER PRIMARY KEY,
    book_id INTEGER NOT NULL REFERENCES books,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX reviews_by_book ON reviews (book_id);

-- 200 books: every subject in every form.
WITH
    forms AS (SELECT key, value FROM json_each('[
        "Notes on", "A Year of", "An Atlas of", "The Story of", "Thinking About", "A Primer on", "Sketches of",
        "Questions About", "A Catalogue of", "Essays on"]')),
    subjects AS (SELECT key, value FROM json_each('[
        "Rivers", "Bread", "Clocks", "Moss", "Bridges", "Tides", "Lanterns", "Orchards", "Maps", "Glaciers", "Kites",
        "Harbours", "Ink", "Comets", "Looms", "Ferns", "Canals", "Bells", "Deserts", "Tea"]'))
INSERT INTO books
SELECT n + 1, title, 799 + n * 7 % 23 * 100, 500
FROM (
    SELECT forms.key * 20 + subjects.key AS n, shuffled.value || ' ' || subjects.value AS title
    FROM forms, subjects JOIN forms AS shuffled ON shuffled.key = (forms.key + subjects.key) % 10
);

-- 30,000 orders over the last ten days. Squaring an even spread makes the low ids sell best.
WITH RECURSIVE sales (n, spread) AS (
    SELECT 1, 0 UNION ALL SELECT n + 1, n * 7919 % 10007 FROM sales WHERE n < 30000
)
INSERT INTO orders
SELECT n, books.id, 1 + n % 3, (1 + n % 3) * price_cents, unixepoch() - n * 29
FROM sales JOIN books ON books.id = 1 + spread * spread * 200 / (10007 * 10007);

-- Eight reviews a book, of two sentences each.
WITH
    openings AS (SELECT key, value FROM json_each('[
        "Clear from the first page.", "Slow to start.", "Full of good examples.", "Shorter than expected.",
        "The drawings carry it."]')),
    endings AS (SELECT key, value FROM json_each('[
        "Worth a second reading.", "The last chapter is the best.", "It could use an index.", "A good gift.",
        "Best read in small doses.", "Fair for the price.", "Too much detail in places.", "Easy to dip into."]'))
INSERT INTO reviews (book_id, text)
SELECT books.id, openings.value || ' ' || endings.value
FROM books, endings JOIN openings ON openings.key = (books.id + endings.key * endings.key) % 5;
