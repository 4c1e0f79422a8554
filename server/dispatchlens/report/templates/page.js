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
    return { row, key: isNumeric ? (cell.dataset.n === "" ? null : Number(cell.dataset.n)) : cell.textContent };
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

document.addEventListener("mousemove", (event) => {
  const mark = event.target.closest?.("g[data-site]");
  const cell = event.target.closest?.("td");
  const row = mark ? rows.get(mark.dataset.site) : null;
  let text = cell?.parentElement.dataset.why ?? (cell && cell.scrollWidth > cell.clientWidth ? cell.textContent : "");
  if (row) {
    const [line, name, ...figures] = [...row.cells].map((each) => each.textContent);
    text = `${name}, line ${line}\n${figures.filter((each) => each !== "-").slice(0, 5).join(" · ")}`;
  }
  tip.hidden = !text;
  tip.textContent = text;
  tip.style.left = `${Math.max(Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24), 0)}px`;
  tip.style.top = `${event.clientY + 16}px`;
});

document.getElementById("filter")?.addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const row of rows.values()) row.hidden = !row.cells[1].textContent.toLowerCase().includes(wanted);
  const shown = [...rows.values()].filter((row) => !row.hidden).length;
  const count = shown ? `${shown} of ${rows.size} sites` : "No site has such a name.";
  document.getElementById("matches").textContent = wanted ? count : "";
});
