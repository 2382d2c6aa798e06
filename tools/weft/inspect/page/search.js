// Finds the items of a stage whose operator, names or tensors contain every word of a query.

const MOST_RESULTS_LISTED = 50;

/** An item answers to its results' names, and to those of the parameters that it reads. */
const searchText = remembering((item) => {
  const tensors = [...item.outputs, ...item.inputs.filter((tensor) => tensor && !tensor.producer)];
  const words = [
    item.op,
    titleOf(item),
    item.name,
    item.device,
    item.kernel,
    item.note,
    ...item.origins,
  ];
  return printable([...words, ...tensors.map(({ name }) => name)].join(" ")).toLowerCase();
});

/** Exact names and operators come first, and what is not drawn comes last. */
function findItems(stage, query) {
  const whole = printable(query).trim().toLowerCase();
  if (!whole) return [];
  const words = whole.split(/\s+/);
  const isExact = (item) =>
    [item.name, item.op].some((name) => name && printable(name).toLowerCase() === whole);
  const rankOf = remembering((item) => (isExact(item) ? 0 : 2) + (item.box ? 0 : 1));
  return [...stage.items.values()]
    .filter((item) => words.every((word) => searchText(item).includes(word)))
    .sort((a, b) => rankOf(a) - rankOf(b));
}

class Search {
  /** `onChange` follows each change of `found`. */
  constructor(input, list, onChange) {
    Object.assign(this, { input, list, onChange, found: [], position: -1 });
    input.addEventListener("input", () => this.update());
    input.addEventListener("focus", () => this.draw());
    input.addEventListener("blur", () => this.draw());
    input.addEventListener("keydown", (event) => this.pressKey(event));
    // Without this the input would lose the focus, and the list vanish, before the click.
    list.addEventListener("mousedown", (event) => event.preventDefault());
    list.addEventListener("click", () => input.blur());
  }

  show(stage) {
    this.stage = stage;
    this.update();
  }

  update() {
    this.found = findItems(this.stage, this.input.value);
    this.position = -1;
    this.draw();
    this.onChange();
  }

  draw() {
    const { found, position } = this;
    this.list.hidden = !this.input.value.trim() || document.activeElement !== this.input;
    // Once the user steps through the results, the list would only hide the panel.
    const rows = position < 0 ? found.slice(0, MOST_RESULTS_LISTED) : [];
    const count = position < 0 ? `${found.length} found` : `${position + 1} of ${found.length}`;
    const hint = found.length > 1 && "; Enter goes to the next";
    this.list.classList.toggle("stepping", position >= 0);
    refill(
      this.list,
      html("p", { class: "muted" }, `${count} in ${this.stage.name}`, hint),
      rows.map((item) => itemLink(item)),
    );
  }

  pressKey(event) {
    const step = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") {
      this.input.value = "";
      this.input.blur();
      this.update();
    } else if (step && this.found.length > 0) {
      event.preventDefault();
      this.position =
        (Math.max(this.position, step < 0 ? 0 : -1) + step + this.found.length) % this.found.length;
      goTo(this.found[this.position]);
      this.draw();
    }
  }
}
