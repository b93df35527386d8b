// A view is all that the reader has chosen. It lives in the address alone, so reloading, Back and links all keep it.
const VIEW_KEYS = ["case", "q", "show", "sort", "rows"];

function viewIn(hash) {
  const stated = new URLSearchParams(hash.slice(1));
  return Object.fromEntries(VIEW_KEYS.filter((key) => stated.has(key)).map((key) => [key, stated.get(key)]));
}

function hashOf(view) {
  const pairs = VIEW_KEYS.filter((key) => view[key]).map((key) => [key, view[key]]);
  return "#" + new URLSearchParams(pairs).toString().replaceAll("+", "%20");
}

// Changes of one `kind` in a row, such as the letters of a search, make one step for Back.
function remember(changes, kind = null) {
  const hash = hashOf({ ...viewIn(location.hash), ...changes });
  const isSameStep = hash === location.hash || (kind !== null && history.state === kind);
  history[isSameStep ? "replaceState" : "pushState"](kind, "", hash);
}
