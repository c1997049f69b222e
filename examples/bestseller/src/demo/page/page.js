import { Chart } from "./chart.js";

const PAGE_SIZE = 10;
const KEPT_RUNS = 5;

const $ = (selector, within = document) => within.querySelector(selector);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const count = (number) => number.toLocaleString("en");

async function call(method, path, body) {
  const response = await fetch(path, {
    method,
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
  });
  if (!response.ok) throw new Error(await response.text());
  return response.status === 204 ? null : response.json();
}

/** An event handler that shows its failure on the page. */
const action = (run) => async (event) => {
  event?.preventDefault();
  $("#problem").hidden = true;
  try {
    await run(event);
  } catch (error) {
    Object.assign($("#problem"), { hidden: false, textContent: error.message });
  }
};

async function forever(pauseMs, run) {
  for (;;) {
    if (!document.hidden) await run().catch(() => showHealth("The service does not answer", "bad"));
    await sleep(pauseMs);
  }
}

// The charts

const charts = {
  queries: new Chart($("#queries"), "", 10),
  hits: new Chart($("#hits"), "%", 100),
  latency: new Chart($("#latency"), " ms", 20),
};
const mark = (label) => Object.values(charts).forEach((chart) => chart.mark(label));
let latencies = [];
let last;

/** What a shopper does: the ranking, then a product page. */
async function visit() {
  const start = performance.now();
  const ranking = await call("GET", "/bestsellers");
  await call("GET", `/books/${ranking[Math.floor(Math.random() * ranking.length)]?.id ?? 1}`);
  latencies.push(performance.now() - start);
}

async function sample() {
  const stats = { ...(await call("GET", "/demo/stats")), time: performance.now() };
  // Totals start again when the service does.
  if (last && stats.calls >= last.calls) {
    const change = (field) => stats[field] - last[field];
    charts.queries.add((1000 * change("queries")) / change("time"));
    if (change("calls") > 0) charts.hits.add((100 * change("hits")) / change("calls"));
    if (latencies.length > 0) charts.latency.add(Math.max(...latencies));
  }
  [last, latencies] = [stats, []];

  if (stats.cut) showHealth("The link to Redis is cut", "bad");
  else if (stats.healthy) showHealth("The cache is healthy", "good");
  else showHealth("The cache is degraded", "bad");
  $("#link").disabled = Boolean(stats.uncuttable);
  $("#link").textContent = stats.cut ? "Restore the link" : "Cut the link";
  $("#store").textContent = stats.uncuttable ?? `Using ${stats.store}`;
}

function showHealth(textContent, tone) {
  Object.assign($("#health"), { textContent, className: `badge ${tone}` });
}

// The controls

$("#stampede").onsubmit = action(async ({ target: form, submitter }) => {
  const [approach, callers] = [submitter.value, form.elements.callers.valueAsNumber];
  mark(approach === "attribute" ? "with" : "without");
  $("fieldset", form).disabled = true;
  try {
    showRun(await call("POST", "/demo/stampede", { approach, callers }));
  } finally {
    $("fieldset", form).disabled = false;
  }
});

function showRun({ approach, callers, loads, errors, seconds }) {
  // A stampede lasts as long as its slowest caller.
  latencies.push(seconds * 1000);
  $("#no-runs")?.remove();
  const row = $("#runs").insertRow(0);
  const cells = [
    [approach, "text"],
    [count(callers), ""],
    [count(loads), loads > 1 ? "bad" : "good"],
    [count(errors), errors > 0 ? "bad" : ""],
    [`${seconds.toFixed(2)} s`, ""],
  ];
  for (const [textContent, className] of cells) Object.assign(row.insertCell(), { textContent, className });
  $("#runs").rows[KEPT_RUNS]?.remove();
}

$("#link").onclick = action(async () => {
  const cut = !last.cut;
  await call("PUT", "/demo/link", { cut });
  mark(cut ? "cut" : "restored");
});

// The ranking

let page = 1;

async function showRanking(number = page) {
  const ranking = await call("GET", `/bestsellers?page=${number}&size=${PAGE_SIZE}`);
  const books = ranking.length > 0 ? await call("GET", `/books?ids=${ranking.map(({ id }) => id)}`) : [];
  const prices = new Map(books.map((book) => [book.id, book.price_cents]));
  page = number;
  const firstRank = (page - 1) * PAGE_SIZE + 1;
  $("#ranking").replaceChildren(...ranking.map((book, index) => bookRow(book, firstRank + index, prices.get(book.id))));
  $("#previous").disabled = page === 1;
  $("#next").disabled = ranking.length < PAGE_SIZE;
}

function bookRow({ id, title, sold }, rank, priceCents) {
  const row = $("tr", $("#book").content.cloneNode(true));
  $(".rank", row).textContent = rank;
  $(".title", row).textContent = title;
  $(".sold", row).textContent = count(sold);
  $("input", row).value = (priceCents / 100).toFixed(2);
  $("form", row).onsubmit = action(async () => {
    const book = await call("PUT", `/books/${id}/price`, { price_cents: Math.round($("input", row).valueAsNumber * 100) });
    await showChange("price", `${title} now costs ${(book.price_cents / 100).toFixed(2)}.`);
  });
  $(".order", row).onclick = action(async () => {
    await call("POST", "/orders", { book_id: id, quantity: 1 });
    const { stock } = await call("GET", `/books/${id}/stock`);
    await showChange("order", `Ordered ${title}: ${stock} left.`);
  });
  return row;
}

async function showChange(label, notice) {
  mark(label);
  await showRanking();
  $("#notice").textContent = notice;
}

$("#previous").onclick = action(() => showRanking(page - 1));
$("#next").onclick = action(() => showRanking(page + 1));

await action(() => showRanking())();
forever(100, visit);
forever(500, sample);
