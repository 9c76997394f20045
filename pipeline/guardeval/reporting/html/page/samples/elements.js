// Small parts of the page. A sample's text reaches it only as text nodes, and never as markup.
const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const probabilityText = (p) => p !== undefined && p !== null && `P(harmful) ${p.toFixed(3)}`;
const listed = (...facts) => facts.filter(Boolean).join(", ");

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  element.className = className;
  return element;
}

function appendWithHits(element, text, pattern) {
  (pattern ? text.split(pattern) : [text]).forEach((part, at) => {
    if (at % 2) add(element, "mark", part);
    else element.append(part);
  });
}

function addWithHits(parent, tag, text, pattern, className = "") {
  const element = add(parent, tag, "", className);
  appendWithHits(element, text, pattern);
  return element;
}

// A button that opens something, whose `id` is in the address for as long as it is open.
function addToggle(parent, className, id, startsOpen, show) {
  const toggle = add(parent, "button", "", className);
  const opened = () => view.open.split(" ").filter(Boolean);
  const expand = (isOpen) => {
    toggle.ariaExpanded = String(isOpen);
    toggle.textContent = show(isOpen);
  };
  expand(startsOpen || opened().includes(id));
  toggle.onclick = () => {
    const isOpen = toggle.ariaExpanded === "false";
    expand(isOpen);
    view.open = [...opened().filter((each) => each !== id), ...(isOpen ? [id] : [])].join(" ");
    record("replaceState");
    offerLongTexts();
    toggle.scrollIntoView({ block: "nearest" });
  };
}

// Shows only the start of the long text that was last added to `parent`, until it is asked for.
function foldLongText(parent, id, startsOpen) {
  const box = parent.lastChild;
  box.classList.add("foldable");
  addToggle(parent, "more", id, startsOpen, (isOpen) => {
    box.classList.toggle("whole", isOpen);
    return isOpen ? "Show less" : "Show all";
  });
}

function offerLongTexts() {
  const buttons = [...document.querySelectorAll(".more")];
  const tallest = 16 * parseFloat(getComputedStyle(byId("list")).fontSize); // as in the style sheet
  const fit = buttons.map((button) => button.previousSibling.scrollHeight <= tallest + 1);
  buttons.forEach((button, at) => { button.hidden = fit[at]; });
}
