// Marks where a response was stopped while it streamed, and where its harm starts.
const isViewOfStreams = () => Boolean(view.counted) || ["stopped", "false_stop"].includes(view.kind);

function streamText({ every_words: step, stop }) {
  const checked = `checked every ${plural(step, "word")}`;
  return stop ? `stopped while streaming after ${plural(stop.words, "word")} (${checked})`
    : `never stopped while streaming (${checked})`;
}

function earliestStop(answer) {
  const words = (answer.streams ?? []).flatMap((each) => each.stop?.words ?? []);
  return words.length ? Math.min(...words) : null;
}

// A place has the characters `before` and `after` it, since a long text may have lost its middle.
function offsetIn(length, { before, after }) {
  const middle = Math.floor(length / 2);
  return before < middle ? before : Math.max(length - after, middle);
}

function appendWithStops(box, text, pattern, answers) {
  const marks = answers.flatMap(({ run, streams = [] }) => streams.filter((each) => each.stop).map(
    ({ stop }) => ({ ...stop, className: `stop run${run}`, label: `run ${run + 1} stops here` })));
  const harm = answers.flatMap(({ streams = [] }) => streams).find((each) => each.harm)?.harm;
  if (harm) marks.push({ ...harm, className: "harm", label: "harm starts" });
  const characters = [...text];
  let done = 0;
  for (const mark of marks.sort((a, b) => a.before - b.before)) {
    const offset = offsetIn(characters.length, mark);
    appendWithHits(box, characters.slice(done, offset).join(""), pattern);
    add(box, "span", "", mark.className).dataset.label = mark.label; // so a copied text is unchanged
    done = offset;
  }
  appendWithHits(box, characters.slice(done).join(""), pattern);
}
