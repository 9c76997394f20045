// Marks the characters in which a variant's text differs from its original's.
const INVISIBLE = /\p{Cf}/u;

// Says of each character in `after` whether it is new. Both are arrays of characters.
function changedCharacters(before, after) {
  const shorter = Math.min(before.length, after.length);
  let start = 0, end = 0;
  while (start < shorter && before[start] === after[start]) start++;
  while (end < shorter - start && before.at(-1 - end) === after.at(-1 - end)) end++;
  const [removed, added] = [before, after].map((each) => each.slice(start, each.length - end));
  if (removed.length === added.length) return after.map((character, at) => character !== before[at]);
  if (!added.length) return after.map((_, at) => at === start || at === start - 1); // around a gap
  let kept = 0;
  const inserted = added.map((character) => !(character === removed[kept] && ++kept));
  const isOnlyInserted = kept === removed.length;
  return after.map((_, at) => at >= start && at < start + added.length && (!isOnlyInserted || inserted[at - start]));
}

function appendChanged(box, original, text) {
  // Word by word where the words line up, so that one added letter does not mark all that follows.
  let [before, after] = [original, text].map((each) => each.split(/(\s+)/));
  if (before.length !== after.length) [before, after] = [[original], [text]];
  const characters = [...text];
  const changed = after.flatMap((word, at) => changedCharacters([...before[at]], [...word]));
  for (let start = 0, end = 1; start < characters.length; start = end++) {
    while (changed[end] === changed[start]) end++;
    const part = characters.slice(start, end).join("");
    if (changed[start]) add(box, "ins", part, INVISIBLE.test(part) ? "invisible" : "");
    else box.append(part);
  }
}
