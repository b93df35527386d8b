// `data` holds the rows of the table, and pages of [id, markup] pairs. Ids are never keys, as `__proto__` can't be one.
// Large parts are deflated JSON, in base64.
async function unpacked(part) {
  if (typeof part !== "string") return part;
  const text = atob(part);
  const bytes = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const rows = await unpacked(data.rows);
const rowsById = new Map(rows.map((row) => [row.id, row]));

async function markupOf(row) {
  return new Map(await unpacked(data.pages[row.page])).get(row.id);
}
