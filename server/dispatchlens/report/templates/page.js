"use strict";
// Sorting, filtering, tooltips, and jumps: to the line in an editor, and otherwise to the row of the table.
const editor = typeof acquireVsCodeApi === "function" ? acquireVsCodeApi() : null;
const rows = new Map([...document.querySelectorAll("tr[data-site]")].map((row) => [row.dataset.site, row]));
const tip = document.getElementById("tip");
document.body.classList.toggle("linked", editor !== null);
if (editor) {
  addEventListener("message", (event) => (document.getElementById("old").hidden = !event.data.isOld));
  editor.postMessage({});
}

function sortBy(heading) {
  const table = heading.closest("table");
  const isNumeric = heading.classList.contains("n");
  const order = heading.getAttribute("aria-sort");
  const descends = order ? order === "ascending" : isNumeric && heading.cellIndex > 0;
  const keyed = [...table.tBodies[0].rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    const number = cell.dataset.n === "inf" ? Number.MAX_VALUE : Number(cell.dataset.n);
    return { row, key: isNumeric ? (cell.dataset.n === "" ? null : number) : cell.textContent };
  });
  const names = new Intl.Collator(undefined, { numeric: true });
  // What is not known goes last in either direction.
  keyed.sort((a, b) => (a.key === null) - (b.key === null) ||
    (descends ? -1 : 1) * (isNumeric ? a.key - b.key : names.compare(a.key, b.key)));
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
  const sorted = document.createElement("tbody");
  const old = table.tBodies[0];
  old.remove();
  for (const { row } of keyed) sorted.append(row);
  table.append(sorted);
}

function choose(target) {
  const mark = target.closest("g[data-site]");
  const row = mark ? rows.get(mark.dataset.site) : target.closest("tr[data-line]");
  if (!row) return;
  document.querySelector(".chosen")?.classList.remove("chosen");
  row.classList.add("chosen");
  if (editor) {
    editor.postMessage({ line: Number(row.dataset.line) });
  } else if (mark) {
    row.hidden = false;
    row.scrollIntoView({ block: "center" });
  }
}

document.addEventListener("click", (event) => {
  const heading = event.target.closest("th");
  if (heading) sortBy(heading);
  else choose(event.target);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches("tr")) choose(event.target);
});

function tipFor(target) {
  const mark = target.closest?.("g[data-tip]");
  if (!mark) return target.closest?.("[data-why]")?.dataset.why ?? "";
  const row = rows.get(mark.dataset.site);
  if (!row) return mark.dataset.tip;
  const [place, name] = row.cells;
  const placeWord = document.querySelector("#sites th").textContent.toLowerCase();
  return `${name.textContent}, ${placeWord} ${place.textContent}\n${mark.dataset.tip}`;
}

document.addEventListener("mousemove", (event) => {
  tip.textContent = tipFor(event.target);
  tip.hidden = !tip.textContent;
  const { clientWidth, clientHeight } = document.documentElement;
  const fitsBelow = event.clientY + 16 + tip.offsetHeight <= clientHeight;
  tip.style.left = `${Math.max(Math.min(event.clientX + 12, clientWidth - tip.offsetWidth - 4), 0)}px`;
  tip.style.top = `${fitsBelow ? event.clientY + 16 : Math.max(event.clientY - 8 - tip.offsetHeight, 0)}px`;
});

// A line matches from its first digit on, and "line 12" or ":12" matches that line alone.
function matches(row, wanted) {
  const [place, name, kind] = [...row.cells].slice(0, 3).map((cell) => cell.textContent.toLowerCase());
  const line = wanted.match(/^(?:line\s*|:)(\d+)$/)?.[1];
  if (line) return place === line;
  const isAtPlace = /^\d+$/.test(place) ? place.startsWith(wanted) : place.includes(wanted);
  return isAtPlace || name.includes(wanted) || kind.includes(wanted);
}

document.getElementById("filter")?.addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  for (const row of rows.values()) row.hidden = !matches(row, wanted);
  const shown = [...rows.values()].filter((row) => !row.hidden).length;
  const count = shown ? `${shown} of ${rows.size} sites` : "No site matches.";
  document.getElementById("matches").textContent = wanted ? count : "";
});
