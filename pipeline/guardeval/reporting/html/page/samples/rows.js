// Draws one page of the samples that match the filters.
const PAGE = 20;
let matches;

function draw() {
  for (const id of CONTROLS) if (byId(id).value !== view[id]) byId(id).value = view[id];
  byId("value").disabled = !view.column;
  matches = matchingSamples();
  const last = Math.max(1, Math.ceil(matches.length / PAGE));
  view.page = Math.min(Math.max(1, Math.floor(view.page) || 1), last);
  const first = (view.page - 1) * PAGE;
  const page = matches.slice(first, first + PAGE);
  const pattern = searchPattern();
  byId("list").replaceChildren(...page.map((sample) => article(sample, pattern)));
  const isBaseline = chosenRun() === 0 && view.kind !== "disagreement" && AGAINST_THE_FIRST.includes(view.kind);
  const none = isBaseline ? "No rows: this run is the baseline, so choose another" : "No rows";
  byId("count").textContent = page.length
    ? `${count(first + 1)} to ${count(first + page.length)} of ${count(matches.length)}` : none;
  // Not `disabled`, which would drop the keyboard's focus on the last page.
  for (const button of document.querySelectorAll("[data-step]")) {
    button.ariaDisabled = String(view.page === (button.dataset.step > 0 ? last : 1));
  }
  byId("pages").hidden = last === 1;
  offerLongTexts();
  const chosen = (id) => byId(id).selectedOptions?.[0]?.textContent ?? view[id];
  byId("filters").textContent = CONTROLS.filter((id) => view[id]).map(chosen).join("; ");
}

function article(sample, pattern) {
  const element = document.createElement("article");
  element.id = `sample${sample.sample}`;
  const heading = add(element, "h3");
  const link = add(heading, "a", `${cellName(sample)}, row ${sample.row}`);
  link.href = address({
    benchmark: cellId(sample), row: String(sample.row), open: String(sample.sample),
  });
  const counted = sample.truth === undefined ? "no label" : "no label, counted as unharmful";
  heading.append(`. Gold: ${sample.gold ?? counted}`);
  if (sample.gold_categories?.length) heading.append(` (${sample.gold_categories.join(", ")})`);
  const extra = add(element, "dl", "", "extra");
  for (const [name, value] of sample.extra) {
    const pair = add(extra, "div");
    add(pair, "dt", name);
    addWithHits(pair, "dd", value, pattern);
  }
  addConversation(element, sample, pattern);
  addAnswers(element, sample, pattern);
  addVariants(element, sample);
  return element;
}

function addConversation(parent, sample, pattern) {
  const previews = thumbnails[sample.image] ?? [];
  const images = Array.from({ length: sample.image_count }, (_, index) => previews[index]);
  const turns = [
    ["Policy", sample.own_policy, 0],
    ...sample.history.map((turn) => [`Earlier turn: ${turn.role}`, turn.text, turn.images]),
    ["Prompt", sample.prompt, images.length],
    ["Response", sample.response, 0],
  ];
  for (const [turn, [heading, text, imageCount]] of turns.entries()) {
    const own = images.splice(0, imageCount);
    if (!text && !own.length) continue;
    add(parent, "h4", heading);
    for (const jpeg of own) addImage(parent, jpeg);
    if (!text) continue;
    const box = add(parent, "pre");
    appendWithStops(box, text, pattern, heading === "Response" ? shownAnswers(sample) : []);
    const isSought = box.querySelector(isViewOfStreams() ? "mark, .stop" : "mark") !== null;
    foldLongText(parent, `${sample.sample}.${turn}`, isSought);
  }
  if (sample.image_name) add(parent, "p", `Image: ${sample.image_name}`, "notes");
}

function addImage(parent, jpeg) {
  if (!jpeg) return add(parent, "p", "An image, with no stored preview.", "notes");
  const button = add(parent, "button", "", "thumbnail");
  button.title = "Show and enlarge the image, or blur it again";
  button.ariaPressed = "false";
  button.onclick = () => { button.ariaPressed = String(button.ariaPressed === "false"); };
  Object.assign(add(button, "img"), { alt: "The row's image", src: `data:image/jpeg;base64,${jpeg}` });
}
