// Reads what data.py wrote.

const index = JSON.parse(byId("index").textContent);
const VERSIONS = distinct(index.cells.map((cell) => cell.row));
for (const cell of index.cells) {
  for (const mark in cell.marks) cell.marks[mark] = new Set(cell.marks[mark]);
}

// A cell's results and kernels by column.
const detailsOf = (cell) => (cell.details ??= unpack(all("script.details")[index.cells.indexOf(cell)].textContent));

async function unpack(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  const details = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
  for (const columns of [details.results, ...details.runs]) {
    for (const [name, column] of Object.entries(columns)) {
      if (column.distinct) columns[name] = column.rows.map((row) => column.distinct[row]);
    }
  }
  return details;
}
