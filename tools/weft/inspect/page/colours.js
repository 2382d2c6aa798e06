// The ways to colour nodes. Each gives a node a category, {label, colour, rank}, or nothing.

const PALETTE = [
  "#3577e0",
  "#e8821e",
  "#27a05b",
  "#8e5cd9",
  "#d9467c",
  "#14a3a8",
  "#b59a0c",
  "#a0674b",
];
const NEUTRAL = "#98a2b0";
const ALARM = "#dc3545";

const category = (label, rank, colour = PALETTE[rank % PALETTE.length]) => ({
  label,
  rank,
  colour,
});

const MOVEMENT = category("movement", 7);

// The first pattern that matches an ONNX or core operator's name decides.
const OPERATOR_FAMILIES = [
  [/^((de|dynamic)?quantize(linear)? ?)+$/i, category("quantizers", 3)],
  [/^([Ii]f|Loop|Scan|read_size)$/, category("control", 4)],
  [/conv|matmul|gemm|einsum|attention|^(lstm|gru|rnn)$/i, category("layers", 0)],
  [
    /norm|softmax|^reduce|arg_?(max|min|reduce)|top_?k|cumsum|^scan$|^nms$|^nonmax/i,
    category("along axes", 5),
  ],
  [/pool|resize|upsample|grid_?sample|roi_?align/i, category("pooling, sampling", 6)],
  [/shape|transpose|slice|concat|split|squeeze|flatten|pad|gather|scatter/i, MOVEMENT],
  [/expand|broadcast|tile|identity|^constant|^(sizes?|iota|range|pack|nonzero)$/i, MOVEMENT],
];

function operatorCategory(node) {
  if (isMove(node)) return category("across devices", 1);
  const name = node.op === "map" && titleOf(node).includes("quantize") ? titleOf(node) : node.op;
  const family = OPERATOR_FAMILIES.find(([pattern]) => pattern.test(name));
  return family ? family[1] : category("elementwise, others", 2);
}

function changeCategory(node) {
  const change = changeOf(node);
  return change && category(change, change === "new" ? 2 : 1);
}

/** Before placement, a node has the devices that will do its work. */
function deviceCategory(node) {
  const nodes = node.stage.placement ? [node] : plannedFor(node);
  const names = new Set(nodes.map(({ device }) => device).filter(Boolean));
  if (names.size > 1) return category("several devices", devices.length);
  const [name] = names;
  const { devices: places } = node.stage.placement ?? model.placement;
  return (
    name &&
    category(
      name,
      places.findIndex((place) => place.name === name),
    )
  );
}

const streamName = (node) => `${node.device ?? "host"} stream ${node.stream}`;

const streamNames = remembering(() => {
  const running = lastStage().nodes.filter((node) => node.device && node.stream !== undefined);
  return [...new Set(running.map(streamName))].sort((a, b) =>
    a.localeCompare(b, "en", { numeric: true }),
  );
});

function streamCategory(node) {
  const planned = plannedFor(node).find(({ device, stream }) => device && stream !== undefined);
  return planned && category(streamName(planned), streamNames().indexOf(streamName(planned)));
}

const PRECISIONS = ["float32", "float16", "int8", "bfloat16", "tf32", "uint8", "float64"];

function precisionCategory({ precision }) {
  const rank = PRECISIONS.indexOf(precision);
  return (
    precision &&
    (rank >= 0 ? category(precision, rank) : category("other types", PRECISIONS.length))
  );
}

// From the slowest node's time down, each step has a third of the one before.
const HEAT = ["#c8202f", "#ec6a1e", "#e9b217", "#6fb1c9"];

const longestTime = remembering((stage) =>
  mostOf(
    stage.nodes.filter((node) => !node.subgraphs),
    timeOf,
  ),
);

function timeCategory(node) {
  if (!(timeOf(node) > 0)) return undefined;
  const longest = longestTime(node.stage);
  const rank = clamp(
    Math.floor(Math.log(longest / timeOf(node)) / Math.log(3)),
    0,
    HEAT.length - 1,
  );
  const isLast = rank === HEAT.length - 1;
  const bound = timeText(longest / 3 ** (isLast ? rank : rank + 1));
  return category(`${isLast ? "under" : "over"} ${bound}`, rank, HEAT[rank]);
}

function tieCategory(node) {
  const tied = quantizersOf(node).findLast(tieKey);
  if (!tied) return undefined;
  const { tie, scale } = tied.quantizer;
  return category(`tie ${tie}: ${numberText(scale, 3)}`, tie - 1);
}

// `rest` labels the nodes without a category, and `lacks` says why a colouring is of no use.
const COLOURINGS = {
  operator: { categoryOf: operatorCategory },
  change: {
    categoryOf: changeCategory,
    rest: "unchanged",
    lacks: () => data.stages.length < 2 && "There is only one stage",
  },
  device: {
    categoryOf: deviceCategory,
    rest: "host, or no work",
    lacks: () => devices.length === 0 && "The model was not placed",
  },
  stream: {
    categoryOf: streamCategory,
    rest: "no launch",
    lacks: () => !data.stages.at(-1).buffers && "There is no plan",
  },
  precision: { categoryOf: precisionCategory, rest: "unknown" },
  ties: {
    categoryOf: tieCategory,
    rest: "not tied",
    lacks: () => ties().size === 0 && "No Q/DQ scales are tied",
  },
  time: {
    categoryOf: timeCategory,
    rest: "no launch",
    lacks: () => !data.events && "Write the page with --profile",
  },
};

function categoryOf(item, colouring) {
  const { categoryOf: own, rest } = COLOURINGS[colouring];
  if (item.kind !== "node") return category("inputs, outputs", Infinity, NEUTRAL);
  if (colouring === "operator" && item.problem) return category("cannot be lowered", -1, ALARM);
  return own(item) || category(rest, Number.MAX_VALUE, NEUTRAL);
}

function legendFor(stage, colouring) {
  const categories = stage.nodes
    .filter((node) => node.box)
    .map((node) => categoryOf(node, colouring));
  const rows = [...indexBy(categories, ({ label }) => [label]).values()].sort(
    (a, b) => a[0].rank - b[0].rank,
  );
  return [
    html("h2", {}, `Colour: ${colouring}`),
    rows.map(([{ label, colour }, ...others]) =>
      html(
        "div",
        { class: "row" },
        html("span", { class: "swatch", style: `--colour: ${colour}` }),
        html("span", { class: "wide" }, label),
        html("span", { class: "muted" }, others.length + 1),
      ),
    ),
  ];
}
