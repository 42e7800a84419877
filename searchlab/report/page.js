"use strict";

// MLflow shows the page in <iframe sandbox="allow-scripts">, which blocks navigation and downloads.
const isSandboxed = window !== window.top && window.origin === "null";

function decodeBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return bytes;
}

function readCompressedText(id) {
  const blob = new Blob([decodeBase64(document.getElementById(id).textContent)]);
  return new Response(blob.stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

function sortTable(header) {
  const table = header.closest("table");
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  const isNumeric = header.classList.contains("number");
  const collator = new Intl.Collator(undefined, { numeric: true });
  const entries = [...table.tBodies[0].rows].map((row) => {
    const text = row.cells[header.cellIndex].textContent;
    return { row, text, value: parseFloat(text), isMissing: text === "-" };
  });
  const compareValues = (a, b) => (isNumeric ? a.value - b.value : collator.compare(a.text, b.text));
  entries.sort((a, b) => a.isMissing - b.isMissing || sign * compareValues(a, b) || 0);
  table.tBodies[0].replaceChildren(...entries.map((entry) => entry.row));
  for (const other of header.parentElement.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
}

function showExport(link) {
  const figure = link.closest("figure");
  const output = figure.querySelector("pre") ?? figure.appendChild(document.createElement("pre"));
  output.className = "scrollable tall";
  output.textContent = new TextDecoder().decode(decodeBase64(link.href.split(",")[1]));
  getSelection().selectAllChildren(output);
}

document.addEventListener("click", (event) => {
  const target = event.target;
  if (target.matches("th button")) {
    sortTable(target.parentElement);
  } else if (isSandboxed && target.matches("nav a")) {
    event.preventDefault();
    document.getElementById(target.hash.slice(1)).scrollIntoView();
  } else if (isSandboxed && target.matches("a[download]")) {
    event.preventDefault();
    showExport(target);
  }
});

function drawFigure(element, figure, title) {
  const axis = { automargin: true, zeroline: false, gridcolor: "#e9edf0", linecolor: "#a0a7ae", showline: true };
  const lineCount = title.split("<br>").length;
  const hasMouse = matchMedia("(hover: hover)").matches;
  const template = {
    layout: {
      font: { family: "system-ui, sans-serif", size: 12, color: "#1d2733" },
      title: { font: { size: 10, color: "#66707a" }, x: 0, y: 1, yanchor: "top", pad: { t: 4 + 8 * (lineCount - 1) } },
      margin: { l: 8, r: 16, t: 18 + 13 * lineCount, b: 8 },
      legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom" },
      xaxis: { ...axis, exponentformat: "e", title: { standoff: 6 } },
      yaxis: { ...axis, exponentformat: "e", title: { standoff: 6 } },
      hovermode: "closest",
      hoverlabel: { bgcolor: "white", font: { color: "#1d2733" } },
      dragmode: hasMouse ? "zoom" : false, // On a touch screen, dragging must scroll the page.
    },
  };
  const config = {
    responsive: true,
    displaylogo: false,
    showTips: false,
    modeBarButtons: [isSandboxed ? ["resetScale2d"] : ["toImage", "resetScale2d"]],
    toImageButtonOptions: { format: "svg", filename: "plot" },
  };
  element.style.height = `${figure.layout.height}px`;
  const layout = { ...figure.layout, height: undefined, title: { text: title }, template };
  return Plotly.newPlot(element, figure.data, layout, config);
}

async function drawPlots() {
  const [library, json] = await Promise.all(["plotly-script", "plots"].map(readCompressedText));
  document.head.appendChild(Object.assign(document.createElement("script"), { textContent: library }));
  const plots = JSON.parse(json);
  for (const [index, container] of document.querySelectorAll(".plot").entries()) {
    const { title, figures } = plots[index];
    const selector = container.querySelector("select");
    for (const [panelIndex, panel] of container.querySelectorAll(".panel").entries()) {
      const drawPanel = () => drawFigure(panel, figures[selector?.selectedIndex ?? panelIndex], title);
      selector?.addEventListener("change", drawPanel);
      await drawPanel();
      await new Promise((resolve) => setTimeout(resolve)); // Lets the browser paint and scroll between figures.
    }
  }
  document.body.classList.add("drawn");
}

drawPlots();
