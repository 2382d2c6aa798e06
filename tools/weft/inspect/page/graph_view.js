// The drawing of one stage, with pan and zoom. It is cut into tiles from top to bottom, and only
// those in sight are in the document, so a large graph costs no more than a small one.

const TILE_HEIGHT = 1200;
const SMALLEST_READABLE_SCALE = 0.4;
const LARGEST_SCALE = 3;
const MARGIN = 28;
const DRAG_PIXELS = 4;

const textWidth = (() => {
  const context = document.createElement("canvas").getContext("2d");
  const { fontFamily } = getComputedStyle(document.body);
  return (text, font) => {
    context.font = `${font} ${fontFamily}`;
    return context.measureText(text).width;
  };
})();

/** Cuts a text to a width. A name loses its start, since exporters put the telling part last. */
function fitText(whole, width, font, keepsEnd = false) {
  const characters = [...printable(whole)];
  let text = characters.join("");
  let count = Math.min(
    characters.length,
    Math.floor((characters.length * width) / textWidth(text, font)) + 1,
  );
  while (count > 0 && textWidth(text, font) > width) {
    count--;
    text = keepsEnd
      ? `…${characters.slice(characters.length - count).join("")}`
      : `${characters.slice(0, count).join("")}…`;
  }
  return text;
}

function badgeOf(item, colouring) {
  if (isMove(item)) return (item.estimated ? "~" : "") + sizeText(item.bytes);
  if (colouring === "time") return timeOf(item) > 0 ? timeText(timeOf(item)) : "";
  const isQuantizer = item.quantizer || /quantize$/.test(titleOf(item));
  const scale = isQuantizer && quantizersOf(item).at(-1)?.quantizer.scale;
  return typeof scale === "number" ? numberText(scale, 3) : "";
}

function subtitleOf(item) {
  if (!isMove(item)) return item.name ?? "";
  if (item.op === "Route") return `rows of ${item.device}`;
  const sources = new Set(
    item.inputs.map((tensor) => tensor?.producer?.device ?? tensor?.device ?? "host"),
  );
  const source = sources.size > 1 ? `${sources.size} devices` : [...sources][0];
  return `${source} → ${item.device ?? "host"}`;
}

function boxRect(attributes, padding = 0) {
  const [width, height] = [BOX_WIDTH + 2 * padding, BOX_HEIGHT + 2 * padding];
  return svg("rect", { x: -width / 2, y: -height / 2, width, height, ...attributes });
}

const placedAt = (box) => `translate(${box.x} ${box.y})`;

function drawBox(box, colouring) {
  const { item } = box;
  const isPort = item.kind !== "node";
  const right = BOX_WIDTH / 2 - (isPort ? 16 : 8);
  const badge = badgeOf(item, colouring);
  const titleRoom = 2 * right - (badge ? textWidth(badge, "10px") + 5 : 0);
  const activation = !badge && item.stage.index > 0 && item.attributes?.activation;
  const operator = item.quantizer ? item.op.replace(/Linear$/, "") : titleOf(item);
  const title = activation ? `${operator} ${activation}` : operator;
  const [output] = item.outputs;
  return svg(
    "g",
    {
      class: `box${isMove(item) ? " move" : ""}${item.problem ? " flawed" : ""}`,
      "data-key": item.key,
      transform: placedAt(box),
      style: `--colour: ${categoryOf(item, colouring).colour}`,
    },
    svg("title", {}, [titleOf(item), item.name, item.note].filter(Boolean).join(": ")),
    boxRect({ rx: isPort ? BOX_HEIGHT / 2 : 6 }),
    svg("text", { class: "title", x: -right, y: -3 }, fitText(title, titleRoom, "600 12px")),
    badge && svg("text", { class: "badge", x: right, y: -3 }, badge),
    svg(
      "text",
      { class: "subtitle", x: -right, y: 12 },
      fitText(subtitleOf(item), 2 * right, "10px", true),
    ),
    output?.type &&
      svg("text", { class: "type", x: 7, y: BOX_HEIGHT / 2 + 14 }, shortTypeText(output)),
  );
}

/** An edge between two bands has no spline of Graphviz's. A long one swings out to the side. */
function drawEdge({ from, to, points }, extraClass = "") {
  if (points.length > 0) {
    return svg("path", {
      class: `edge ${extraClass}`,
      d: `M${points.slice(0, 2)} C${points.slice(2)}`,
    });
  }
  const [top, bottom] = [from.y + BOX_HEIGHT / 2, to.y - BOX_HEIGHT / 2];
  const isFar = bottom - top > 6 * BOX_HEIGHT;
  const swing = isFar ? Math.sign(from.x + to.x || 1) * 1.5 * BOX_WIDTH : 0;
  const lead = Math.min((bottom - top) / 2, 2 * BOX_HEIGHT);
  const controls = [from.x + swing, top + lead, to.x + swing, bottom - lead];
  return svg("path", {
    class: `edge ${isFar ? "far" : ""} ${extraClass}`,
    d: `M${from.x},${top} C${controls} ${to.x},${bottom}`,
  });
}

/** A frame around each subgraph's boxes in each band. Those that hold others are wider. */
function drawGroups(stage) {
  const frames = new Map();
  for (const box of stage.boxes) {
    let reach = 0;
    for (let { group } = box.item; group; group = group.owner.group) {
      reach += 20;
      const key = `${group.owner.key} ${group.name} ${box.band}`;
      const frame = frames.get(key) ?? {
        group,
        left: Infinity,
        top: Infinity,
        right: -Infinity,
        bottom: -Infinity,
      };
      frame.left = Math.min(frame.left, box.x - BOX_WIDTH / 2 - reach);
      frame.right = Math.max(frame.right, box.x + BOX_WIDTH / 2 + reach);
      frame.top = Math.min(frame.top, box.y - BOX_HEIGHT / 2 - reach);
      frame.bottom = Math.max(frame.bottom, box.y + BOX_HEIGHT / 2 + reach);
      frames.set(key, frame);
    }
  }
  return [...frames.values()].map(({ group, left, top, right, bottom }) =>
    svg(
      "g",
      { class: "group" },
      svg("rect", { x: left, y: top, width: right - left, height: bottom - top, rx: 10 }),
      svg(
        "text",
        { x: left + 8, y: top + 14 },
        fitText(`${group.owner.op}: ${group.name}`, right - left - 16, "600 10px"),
      ),
    ),
  );
}

const tileOf = (box) => Math.floor(box.y / TILE_HEIGHT);

class GraphView {
  /** `onPick` gets the item that was clicked, if any; `onMove` follows each change of view. */
  constructor(element, onPick, onMove) {
    Object.assign(this, {
      element,
      onPick,
      onMove,
      scale: 1,
      left: 0,
      top: 0,
      pointers: new Map(),
    });
    this.layers = {
      back: svg("g"),
      edges: svg("g"),
      lit: svg("g"),
      rings: svg("g"),
      boxes: svg("g"),
    };
    this.world = element.appendChild(svg("g", {}, Object.values(this.layers)));
    element.addEventListener("wheel", (event) => this.turnWheel(event), { passive: false });
    element.addEventListener("pointerdown", (event) => this.press(event));
    element.addEventListener("pointermove", (event) => this.drag(event));
    element.addEventListener("pointerup", (event) => this.release(event));
    element.addEventListener("pointercancel", (event) => this.pointers.delete(event.pointerId));
  }

  /** Of what is in sight, in the graph's units. */
  get width() {
    return this.element.clientWidth / this.scale;
  }

  get height() {
    return this.element.clientHeight / this.scale;
  }

  show(stage, colouring) {
    Object.assign(this, { stage, colouring, tiles: new Map() });
    const isLong = ({ from, to }) => tileOf(to) - tileOf(from) > 1;
    this.boxesByTile = indexBy(stage.boxes, (box) => [tileOf(box)]);
    this.edgesByTile = indexBy(stage.edges, (edge) => (isLong(edge) ? [] : [tileOf(edge.from)]));
    refill(
      this.layers.back,
      drawGroups(stage),
      stage.edges.filter(isLong).map((edge) => drawEdge(edge)),
    );
    refill(this.layers.edges);
    refill(this.layers.boxes);
  }

  /** Rings around the selected item, those tied to it, and those that a search has found. */
  mark(selected, tied, found) {
    const rings = (items, kind) =>
      items
        .filter((item) => item?.box)
        .map(({ box }) => boxRect({ class: `ring ${kind}`, rx: 9, transform: placedAt(box) }, 4));
    refill(
      this.layers.rings,
      rings(found, "found"),
      rings(tied, "tied"),
      rings([selected], "selected"),
    );
    const touching = this.stage.edges.filter(
      ({ from, to }) => from.item === selected || to.item === selected,
    );
    refill(
      this.layers.lit,
      touching.map((edge) => drawEdge(edge, "lit")),
    );
  }

  updateTiles() {
    const first = tileOf({ y: this.top }) - 2;
    const last = tileOf({ y: this.top + this.height + BOX_HEIGHT });
    for (const [index, parts] of this.tiles) {
      if (index >= first && index <= last) continue;
      parts.forEach((part) => part.remove());
      this.tiles.delete(index);
    }
    for (let index = first; index <= last; index++) {
      if (this.tiles.has(index) || !this.boxesByTile.has(index)) continue;
      const edges = svg(
        "g",
        {},
        this.edgesByTile.get(index)?.map((edge) => drawEdge(edge)),
      );
      const boxes = svg(
        "g",
        {},
        this.boxesByTile.get(index).map((box) => drawBox(box, this.colouring)),
      );
      this.tiles.set(index, [
        this.layers.edges.appendChild(edges),
        this.layers.boxes.appendChild(boxes),
      ]);
    }
  }

  // ---- The view ----

  /** The middle of the view stays on the graph, and a tall graph fills it. */
  moveTo(left, top) {
    this.left =
      clamp(left + this.width / 2, -this.stage.width / 2, this.stage.width / 2) - this.width / 2;
    const isTall = this.stage.height > this.height;
    const slack = isTall ? (2 * MARGIN) / this.scale : this.height / 2;
    this.top = clamp(top, -slack, this.stage.height + slack - this.height);
    this.world.setAttribute(
      "transform",
      `scale(${this.scale}) translate(${-this.left} ${-this.top})`,
    );
    this.element.classList.toggle("distant", this.scale < SMALLEST_READABLE_SCALE);
    this.updateTiles();
    this.onMove();
  }

  centreOn(x, y) {
    this.moveTo(x - this.width / 2, y - this.height / 2);
  }

  fittingScale() {
    const { clientWidth, clientHeight } = this.element;
    return Math.min(
      1,
      clientWidth / (this.stage.width + 2 * MARGIN),
      clientHeight / (this.stage.height + 2 * MARGIN),
    );
  }

  fit() {
    this.scale = this.fittingScale();
    this.centreOn(0, this.stage.height / 2);
  }

  /** All of a small graph, and the top of a large one. */
  showStart() {
    this.scale = this.fittingScale() > 0.7 ? this.fittingScale() : 0.9;
    if (this.stage.height + 2 * MARGIN <= this.height + 1) this.centreOn(0, this.stage.height / 2);
    else
      this.moveTo(
        (this.stage.width > this.width ? this.stage.boxes[0].x : 0) - this.width / 2,
        -MARGIN,
      );
  }

  reveal(box) {
    if (this.scale < SMALLEST_READABLE_SCALE) this.scale = 0.9;
    this.centreOn(box.x, box.y);
  }

  /** The point (x, y) of the element stays where it is. */
  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const [fixedX, fixedY] = [this.left + x / this.scale, this.top + y / this.scale];
    this.scale = clamp(this.scale * factor, 0.8 * this.fittingScale(), LARGEST_SCALE);
    this.moveTo(fixedX - x / this.scale, fixedY - y / this.scale);
  }

  panBy(x, y) {
    this.moveTo(this.left + x / this.scale, this.top + y / this.scale);
  }

  // ---- Mouse and fingers ----

  zoomAt(factor, clientX, clientY) {
    const { left, top } = this.element.getBoundingClientRect();
    this.zoom(factor, clientX - left, clientY - top);
  }

  turnWheel(event) {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 24;
    const [x, y] = [event.deltaX * unit, event.deltaY * unit];
    if (event.ctrlKey || event.metaKey)
      this.zoomAt(Math.exp(-clamp(y, -30, 30) / 100), event.clientX, event.clientY);
    else this.panBy(x, y);
  }

  press(event) {
    if (event.button !== 0) return;
    this.pointers.set(event.pointerId, event);
    this.pressed = this.pointers.size === 1 ? event : undefined;
    this.pressedKey = event.target.closest(".box")?.dataset.key;
    this.element.setPointerCapture(event.pointerId);
  }

  drag(event) {
    const before = this.pointers.get(event.pointerId);
    if (!before) return;
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    if (this.pressed && distance(this.pressed, event) < DRAG_PIXELS) return;
    this.pressed = undefined;
    this.pointers.set(event.pointerId, event);
    const other = [...this.pointers.values()].find((pointer) => pointer !== event);
    if (other)
      this.zoomAt(
        distance(event, other) / (distance(before, other) || 1),
        other.clientX,
        other.clientY,
      );
    else this.panBy(before.clientX - event.clientX, before.clientY - event.clientY);
  }

  release(event) {
    if (this.pointers.delete(event.pointerId) && this.pressed)
      this.onPick(this.stage.items.get(this.pressedKey));
  }
}
