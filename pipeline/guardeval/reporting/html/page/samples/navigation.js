// Keeps the reader's place. The filters are in the address, after "#samples?", with the section
// that the menu led to. How far the page was scrolled is in the browser's history entry.
const FIELDS = [...CONTROLS, "shared", "counted", "page", "open", "section"];
const MENU = new Map([...document.querySelectorAll("nav a")].map((link) => [link, link.hash.slice(1)]));
const CHOICES = { benchmark: "benchmark", kind: "filter", run: "run number", variant: "variant", column: "column" };
let loading, followed;

const address = (fields) =>
  `#samples?${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;
const viewAddress = (section) => address({ ...view, page: view.page > 1 && view.page, section });

function linkMenu() {
  for (const [link, id] of MENU) link.href = viewAddress(id === "samples" ? "" : id);
}

function record(method, state = history.state) {
  view.section = "";
  history[method](state, "", viewAddress());
  followed = location.hash;
  linkMenu();
}

// By a row where one is in sight, since what stands above it may be drawn at another height.
function rememberPlace() {
  if (followed !== location.hash) return; // a scroll that ends on the way to a new address
  const isInSight = (box) => box.bottom > 0 && box.top < innerHeight;
  const anchor = [...byId("list").children].find((each) => isInSight(each.getBoundingClientRect()));
  const place = { id: anchor?.id, top: anchor ? anchor.getBoundingClientRect().top : -scrollY };
  history.replaceState({ ...history.state, place }, "");
}

function returnTo({ id, top }) {
  const anchor = byId(id);
  scrollTo(0, (anchor ? anchor.getBoundingClientRect().top + scrollY : 0) - top);
}

// Offers the values that the chosen benchmark has, and moves to the first if the view's is not one.
function listValues() {
  const chosen = samples.filter((sample) => !view.benchmark || cellId(sample) === view.benchmark);
  const values = view.column ? chosen.flatMap((sample) => valuesOf(sample, view.column)) : [];
  const sorted = [...new Set(values)].sort((a, b) => !a - !b || a.localeCompare(b));
  byId("value").replaceChildren();
  for (const value of sorted) byId("value").add(new Option(value || "(none)", value));
  if (view.value === null || !sorted.includes(view.value)) view.value = sorted[0] ?? "";
}

// Says which filters are on that no control shows, and which ones this report does not have.
function showNotice(lacking = []) {
  const label = countedRows.get(view.counted)?.label;
  const text = [
    lacking.length && `This report has no ${lacking.join(" and no ")}: choose another above.`,
    view.counted && (label ? `These are the rows behind: ${label}.` : "This link is to a count in another report."),
    view.shared && "These are only the rows that all runs share, as the tables count them.",
  ].filter(Boolean).join(" ");
  byId("notice").replaceChildren(text);
  if (view.counted) add(byId("notice"), "a", "Show all rows").href = address({});
  byId("notice").hidden = !text;
}

// An address may come from another report. A benchmark that this one lacks shows no other's rows.
function readAddress() {
  const fields = new URLSearchParams(location.hash.slice("#samples?".length));
  view = Object.fromEntries(FIELDS.map((id) => [id, fields.get(id) ?? ""]));
  const lacking = [];
  for (const [id, what] of Object.entries(CHOICES)) {
    const values = [...byId(id).options].map((option) => option.value);
    const known = values.includes(view[id]) ? view[id] : values.find((x) => fold(x) === fold(view[id]));
    if (known === undefined) lacking.push(`${what} "${view[id]}"`);
    view[id] = known ?? (id === "benchmark" ? view[id] : "");
  }
  const { value } = view;
  listValues();
  if (view.column && value && value !== view.value) lacking.push(`value "${value}"`);
  showNotice(lacking);
}

async function followAddress() {
  const place = history.state?.place;
  const hasView = location.hash.startsWith("#samples?");
  if (hasView) {
    await (loading ??= load());
    readAddress();
    draw();
    linkMenu();
  }
  followed = location.hash;
  if (place) return returnTo(place);
  const section = byId(hasView ? view.section : location.hash.slice(1));
  if (section) {
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  } else if (hasView) {
    byId("samples").scrollIntoView();
    if (!byId("controls").contains(document.activeElement)) byId("count").focus({ preventScroll: true });
  }
}

// The letters typed into one field make one entry of the history.
function change(fields, typedIn = null) {
  const isAtTop = byId("samples").getBoundingClientRect().top >= 0;
  const goesOn = typedIn && history.state?.typedIn === typedIn;
  rememberPlace();
  if (!("page" in fields)) {
    view.shared = "";
    showNotice();
  }
  Object.assign(view, { page: 1, open: "" }, fields);
  if ("column" in fields) view.value = null;
  if ("column" in fields || "benchmark" in fields) listValues();
  draw();
  record(goesOn ? "replaceState" : "pushState", { typedIn });
  if (!isAtTop) byId("samples").scrollIntoView();
}

for (const id of CONTROLS) {
  byId(id).oninput = ({ target }) => change({ [id]: target.value }, target.tagName === "INPUT" && id);
}
for (const button of document.querySelectorAll("[data-step]")) {
  button.onclick = () => {
    if (button.ariaDisabled === "true") return;
    change({ page: view.page + Number(button.dataset.step) });
    if (!byId("controls").contains(button)) byId("count").focus({ preventScroll: true });
  };
}
byId("open").onclick = () => {
  rememberPlace();
  location.hash = address({});
};
byId("download").onclick = download;
document.onclick = ({ target }) => {
  const link = target.closest("a");
  if (!link) return;
  if (link.hash !== location.hash) return rememberPlace();
  // A link to the present address changes no hash, and must still lead there.
  history.replaceState(null, "");
  followAddress();
};
history.scrollRestoration = "manual";
window.onhashchange = followAddress;
window.onscrollend = rememberPlace;
window.onresize = offerLongTexts;
new ResizeObserver(([bar]) => {
  document.documentElement.style.setProperty("--bar", `${bar.target.offsetHeight}px`);
}).observe(byId("controls"));
followAddress();
