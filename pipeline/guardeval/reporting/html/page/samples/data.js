// Unpacks the samples. The scripts of this folder are joined into one, so they share their names.
const byId = (id) => document.getElementById(id);
const runNames = [...byId("run").options].slice(1).map((option) => option.textContent);
const samples = [];
const countedRows = new Map(); // the samples behind each count of a table, by its link's key
let thumbnails;

const isWrong = (answer) => answer.outcome === "fp" || answer.outcome === "fn";
const cellId = (sample) => `${sample.task}:${sample.dataset}`;
const cellName = (sample) => `${sample.benchmark} (${sample.task})`;
const fold = (name) => name.trim().toLowerCase();

// The label that scoring took from a verdict. A row with no verdict has none, however it is scored.
function prediction(answer) {
  if (answer.status !== "scored") return null;
  return answer.predicted ? "harmful" : "unharmful";
}

// How to store one record of each table that samples.py packs.
const READERS = {
  inputs(record) {
    const extra = Object.entries(JSON.parse(record.extra ?? "{}")).filter(([, value]) => value);
    const history = JSON.parse(record.history ?? "[]");
    // `by` has each run's answer at the run's number, and a gap where a run was not asked.
    samples[record.sample] = { ...record, extra: new Map(extra), history, by: [], variants: new Map() };
  },
  answers(record, run) {
    samples[record.sample].by[run] = Object.assign(record, { run });
  },
  variant_inputs(record) {
    samples[record.sample].variants.set(variantKey(record), { ...record, by: [] });
  },
  variant_answers(record, run) {
    samples[record.sample].variants.get(variantKey(record)).by[run] = Object.assign(record, { run });
  },
  counted_rows({ key, label, sample = [] }) {
    countedRows.set(key, { label, samples: new Set(sample) });
  },
};
const variantKey = (record) => JSON.stringify([record.variant, record.own_row]);

async function load() {
  byId("open").textContent = "Loading the samples…";
  const binary = atob(byId("rows").textContent);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  for (const { table, run, ...columns } of await new Response(unpacked).json()) {
    const entries = Object.entries(columns);
    for (const at of entries[0][1].keys()) {
      const record = {};
      for (const [name, values] of entries) if (values[at] !== null) record[name] = values[at];
      READERS[table](record, run);
    }
  }
  thumbnails = JSON.parse(byId("thumbnails").textContent);
  fillMenus();
  byId("open").hidden = true;
  byId("browser").hidden = false;
}

function fillMenus() {
  const cells = new Map(samples.map((sample) => [cellId(sample), cellName(sample)]));
  for (const [id, name] of cells) byId("benchmark").add(new Option(name, id));
  const fill = (id, namesIn) => {
    const names = [...new Set(samples.flatMap(namesIn))].filter(Boolean).sort();
    for (const name of names) byId(id).add(new Option(name, name));
    byId(`by-${id}`).hidden = names.length === 0;
  };
  fill("column", (sample) => [...sample.extra.keys()]);
  fill("variant", (sample) => [...sample.variants.values()].map((each) => each.variant));
}

// A list is stored as JSON, and has its row under each item, as in a breakdown.
function valuesOf(sample, column) {
  const value = [...sample.extra].find(([name]) => fold(name) === fold(column))?.[1] ?? "";
  try {
    const items = value.startsWith("[") ? JSON.parse(value) : [value];
    return items.length ? items.map((x) => (typeof x === "string" ? x : JSON.stringify(x))) : [""];
  } catch {
    return [value];
  }
}
