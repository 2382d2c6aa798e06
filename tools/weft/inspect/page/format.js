// Elements, numbers and types for people. A model's names only ever become text nodes.

const byId = (id) => document.getElementById(id);

/** Shows control characters, and those that turn the direction of text, as escapes. */
function printable(text) {
  return String(text).replace(/[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g, (character) => {
    const code = character.charCodeAt(0).toString(16).padStart(2, "0");
    return (code.length > 2 ? "\\u" : "\\x") + code;
  });
}

/** Children may be nested arrays; those that are null, undefined or false are left out. */
function fill(parent, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") parent.addEventListener(name, value);
    else parent.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child === null || child === undefined || child === false) continue;
    parent.append(child instanceof Node ? child : printable(child));
  }
  return parent;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);
}

function refill(parent, ...children) {
  parent.replaceChildren();
  return fill(parent, {}, children);
}

const themeColour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** Clears a canvas, and gives a context that counts in the page's pixels. */
function freshContext(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

function inUnits(number, step, units) {
  let unit = 0;
  for (; number >= step && unit + 1 < units.length; unit++) number /= step;
  return number.toFixed(unit > 0 ? 1 : 0) + units[unit];
}

const sizeText = (bytes) =>
  inUnits(bytes, 1024, [bytes === 1 ? " byte" : " bytes", " KiB", " MiB", " GiB", " TiB"]);
const flopsText = (flops) => `${inUnits(flops, 1000, [" ", " k", " M", " G", " T"])}FLOP`;
const timeText = (microseconds) => inUnits(microseconds * 1000, 1000, [" ns", " µs", " ms", " s"]);
const percentText = (part, whole) => `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
const trafficText = (move) => (move.estimated ? "about " : "") + sizeText(move.bytes);

function numberText(number, digits = 6) {
  const needsRounding = typeof number === "number" && !Number.isInteger(number);
  return String(needsRounding ? Number(number.toPrecision(digits)) : number);
}

function typeText(tensor) {
  return tensor.type ? `${tensor.type}[${tensor.shape.join(",")}]` : "";
}

const SHORT_TYPES = { bfloat: "bf", float: "f", uint: "u", int: "i" };

function shortTypeText(tensor) {
  return typeText(tensor).replace(/^(bfloat|float|uint|int)/, (word) => SHORT_TYPES[word]);
}

function valuesText(tensor) {
  const count = tensor.count ?? tensor.shape.reduce((product, size) => product * size, 1);
  const values = tensor.values.map((value) => numberText(value));
  return values.join(", ") + (count > values.length ? ", …" : "");
}

const clamp = (number, low, high) => Math.max(low, Math.min(high, number));
const sumOf = (items, measure) => items.reduce((sum, item) => sum + measure(item), 0);
const mostOf = (items, measure) => items.reduce((most, item) => Math.max(most, measure(item)), 0);

/** A Map from each key to its items. `keysOf` gives a list for each item. */
function indexBy(items, keysOf) {
  const index = new Map();
  for (const item of items) {
    for (const key of keysOf(item)) {
      if (!index.has(key)) index.set(key, []);
      index.get(key).push(item);
    }
  }
  return index;
}

/** Calls `compute` once for each argument. */
function remembering(compute) {
  const known = new Map();
  return (argument) => {
    if (!known.has(argument)) known.set(argument, compute(argument));
    return known.get(argument);
  };
}
