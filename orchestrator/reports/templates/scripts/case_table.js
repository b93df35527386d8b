// The table of all cases. Only the rows that were asked for are in the document.
const ROWS_AT_FIRST = 200;
const collator = new Intl.Collator(undefined, { numeric: true });
const ORDERS = new Map([
  ["case", (a, b) => collator.compare(a.case, b.case)],
  ["status", (a, b) => collator.compare(a.badges[0][1], b.badges[0][1])],
  ["ran on", (a, b) => collator.compare(a.ranOn, b.ranOn)],
  ["result", (a, b) => collator.compare(a.result, b.result)],
  ["seconds", (a, b) => a.seconds - b.seconds],
]);

// So that "ReduceSum" finds `reduce_sum` and `reduce-sum`.
const plain = (text) => text.toLowerCase().replace(/[_-]/g, "");

function searchTextOf(row) {
  row.searchText ??= plain([row.id, ...row.badges.map(([, text]) => text), row.ranOn, row.result, row.about].join(" "));
  return row.searchText;
}

function rowsIn({ q = "", show = "", sort = "" }) {
  const words = plain(q).split(/\s+/).filter(Boolean);
  const isWanted = (row) => !show || row.marks.includes(show);
  const found = rows.filter((row) => isWanted(row) && words.every((word) => searchTextOf(row).includes(word)));
  const order = ORDERS.get(sort.replace(/^-/, ""));
  if (!order) return found;
  return found.sort(sort.startsWith("-") ? (a, b) => order(b, a) : order);
}

function rowElement(row, view) {
  const badges = row.badges.flatMap(([tone, text]) => [html("span", { class: `badge ${tone}` }, text), " "]);
  return html(
    "tr",
    row.id === view.case ? { "aria-current": "true" } : {},
    html("td", {}, html("a", { href: hashOf({ case: row.id }) }, row.case)),
    html("td", {}, ...badges),
    html("td", {}, row.ranOn),
    html("td", {}, row.result),
    html("td", { class: "num" }, row.seconds.toFixed(3)),
  );
}

const rowLimitOf = (view) => Math.max(Number(view.rows) || 0, ROWS_AT_FIRST);

function showTable(view) {
  const found = rowsIn(view);
  const shown = found.slice(0, rowLimitOf(view));
  const body = document.createElement("tbody");
  for (const row of shown) body.append(rowElement(row, view));
  byId("cases").tBodies[0].replaceWith(body);
  byId("more").hidden = shown.length === found.length;
  for (const heading of byId("cases").tHead.rows[0].cells) {
    const name = heading.textContent.trim();
    heading.ariaSort = view.sort === name ? "ascending" : view.sort === `-${name}` ? "descending" : null;
  }
  const counts = `${shown.length.toLocaleString("en")} of ${found.length.toLocaleString("en")} shown`;
  byId("count").textContent = found.length ? counts : "No case matches";
}

function showControls(view) {
  if (byId("search").value !== (view.q ?? "")) byId("search").value = view.q ?? "";
  const filter = byId("filter"), wanted = view.show ?? "";
  // A link from another run may ask for a status that this one lacks.
  if (![...filter.options].some((option) => option.value === wanted)) filter.add(new Option(`${wanted} (0)`, wanted));
  filter.value = wanted;
}
