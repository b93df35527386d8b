(() => {
  // A row is [id, status, reason, change, runtime, detail, seconds, anchor]. Only a page of them is ever in the DOM.
  const byId = (id) => document.getElementById(id);
  const rows = JSON.parse(byId("rows").textContent);
  const PAGE = 200;
  const collator = new Intl.Collator(undefined, { numeric: true });
  let limit = PAGE;

  const add = (parent, tag, text, className) => {
    const element = parent.appendChild(document.createElement(tag));
    element.textContent = text;
    if (className) element.className = className;
    return element;
  };

  function line([id, status, reason, change, runtime, detail, seconds, anchor]) {
    const row = document.createElement("tr");
    const name = add(add(row, "td", "", "wrap"), anchor ? "a" : "span", id);
    if (anchor) name.href = "#" + anchor;
    const badges = add(row, "td", "");
    add(badges, "span", status.replace("_", " ") + (reason ? ` (${reason})` : ""), "badge " + status);
    if (change && change !== "same") add(badges, "span", change, "badge " + change);
    add(row, "td", runtime);
    add(row, "td", detail, "wrap");
    add(row, "td", seconds.toFixed(3), "num");
    return row;
  }

  function show() {
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const wanted = byId("filter").value;
    const matching = rows.filter((row) => {
      if (wanted && row[1] !== wanted && row[3] !== wanted) return false;
      const text = words.length ? row.slice(0, 6).join(" ").toLowerCase() : "";
      return words.every((word) => text.includes(word));
    });
    byId("cases").tBodies[0].replaceChildren(...matching.slice(0, limit).map(line));
    byId("count").textContent = `${Math.min(limit, matching.length)} of ${matching.length} shown`;
    byId("more").hidden = matching.length <= limit;
  }

  for (const id of ["search", "filter"]) byId(id).addEventListener("input", () => { limit = PAGE; show(); });
  byId("more").addEventListener("click", () => { limit += 5 * PAGE; show(); });
  for (const button of document.querySelectorAll("#cases th button")) {
    button.addEventListener("click", () => {
      const heading = button.parentElement, column = button.dataset.column;
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const order = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));
      rows.sort((a, b) => sign * order(a[column], b[column]));
      show();
    });
  }
  document.addEventListener("click", (event) => {
    const target = byId(event.target.closest("a")?.hash.slice(1));
    if (target) target.open = true;
  });
  byId("browser").hidden = false;
  show();
})();
