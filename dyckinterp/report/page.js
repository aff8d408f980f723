const figures = JSON.parse(document.getElementById("figures").textContent);

// One figure at a time, so that the page can be read while the rest are drawn.
(async () => {
  for (const element of document.querySelectorAll(".figure")) {
    const name = element.dataset.figure;
    const config = { responsive: true, displaylogo: false, showSendToCloud: false, toImageButtonOptions: { format: "svg", filename: name } };
    await Plotly.newPlot(element, figures[name].data, figures[name].layout, config);
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.dataset.drawn = "true";
})();

const collator = new Intl.Collator("en", { numeric: true });
for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = heading.closest("table").tBodies[0];
    const cells = Array.from(body.rows, (row) => row.cells[heading.cellIndex]);
    const missing = (cell) => cell.textContent === "–";
    cells.sort((a, b) => {
      if (missing(a) || missing(b)) return missing(a) - missing(b);
      const numeric = "number" in a.dataset && "number" in b.dataset;
      return sign * (numeric ? a.dataset.number - b.dataset.number : collator.compare(a.textContent, b.textContent));
    });
    body.replaceChildren(...cells.map((cell) => cell.parentElement));
  });
}

document.getElementById("filter").addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const row of document.querySelectorAll("#twins-table tbody tr")) {
    row.hidden = !row.textContent.toLowerCase().includes(wanted);
  }
});
