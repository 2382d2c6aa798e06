// The panel: all about the selected item or, without one, about the stage and the model.

const FIRST_ROWS = 8;

function section(title, ...children) {
  const parts = children.flat(Infinity).filter(Boolean);
  return parts.length > 0 && html("section", {}, html("h2", {}, title), parts);
}

/** Rows whose value is missing, false or empty are left out. */
function facts(rows) {
  const shown = rows.filter(([, value]) => ![undefined, null, false, ""].includes(value));
  return (
    shown.length > 0 &&
    html(
      "dl",
      {},
      shown.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
    )
  );
}

/** The first few, and a button for the rest. */
function abridged(items, draw, count = FIRST_ROWS) {
  if (items.length <= count + 1) return items.map((item) => draw(item));
  const expand = () => more.replaceWith(html("div", {}, abridged(items.slice(count), draw, 200)));
  const more = html("button", { class: "more", click: expand }, `and ${items.length - count} more`);
  return [items.slice(0, count).map((item) => draw(item)), more];
}

function itemLink(item, detail = devices.length > 1 ? item.device : undefined) {
  return html(
    "button",
    { class: "row", title: printable(item.name ?? ""), click: () => goTo(item) },
    html("b", {}, fitText(titleOf(item), 150, "700 12.5px")),
    html("span", { class: "wide muted" }, isMove(item) ? subtitleOf(item) : item.name),
    html("span", {}, detail),
  );
}

// ---- An item ----

function attributeText(value) {
  if (Array.isArray(value)) return `[${value.map(attributeText).join(", ")}]`;
  if (value === null) return "not read";
  if (typeof value !== "object") return numberText(value);
  return [typeText(value), value.values && valuesText(value)].filter(Boolean).join(" ");
}

function scaleText(scale) {
  if (scale === null) return "computed by the graph";
  if (typeof scale !== "object") return numberText(scale);
  if (scale.min === scale.max) return `${numberText(scale.min)} for all ${scale.count}`;
  return `${scale.count} from ${numberText(scale.min, 4)} to ${numberText(scale.max, 4)}`;
}

function quantizerFacts(node) {
  const { scale, zero_point: zero, axis } = node.quantizer;
  return facts([
    ["scale", scaleText(scale)],
    ["zero point", scaleText(zero)],
    ["axis", axis],
  ]);
}

function tensorFacts(tensor, neighbours) {
  const quantizer = tensor.producer?.quantizer;
  return html(
    "div",
    { class: "tensor" },
    html(
      "div",
      {},
      html("code", {}, typeText(tensor) || "unknown type"),
      " ",
      html("span", { class: "muted" }, tensor.name ?? `%${tensor.id}`),
    ),
    tensor.values &&
      html("div", { class: "muted" }, `${tensor.kind} `, html("code", {}, valuesText(tensor))),
    quantizer &&
      !tensor.producer.box &&
      html("div", { class: "muted" }, `scale ${scaleText(quantizer.scale)}`),
    abridged(neighbours, itemLink, 3),
  );
}

function timeFacts(item) {
  const time = timeOf(item);
  if (!(time > 0)) return [];
  const flops = sumOf(eventsFor(item), (event) => event.args.flops);
  const isShared =
    item.stage !== lastStage() &&
    plannedFor(item).some((node) => node.origins.length > item.origins.length);
  const remark = isShared ? ", with what it is fused with" : "";
  return [
    ["time", `${timeText(time)}, ${percentText(time, profile().busy)} of all${remark}`],
    ["speed", flops > 0 && `${flopsText((flops / time) * 1e6)}/s`],
  ];
}

function itemFacts(item) {
  const change = changeOf(item);
  return facts([
    ["domain", item.domain],
    ["within", item.group && `${item.group.name} of ${item.group.owner.name}`],
    [
      "this stage",
      change === "changed" ? `changed its ${changedTraits(item).join(", ")}` : change && "added it",
    ],
    [item.op === "Route" && isMove(item) ? "indices" : "moves", isMove(item) && trafficText(item)],
    ["device", item.device ?? (item.stage.placement && "host")],
    ["state", item.state],
    ["stream", item.stream],
    ["kernel", item.kernel ?? (item.stage === lastStage() && eventsFor(item)[0]?.args.kernel)],
    ["precision", item.precision],
    ["work", item.flops > 0 && flopsText(item.flops)],
    ["computed", item.outputs[0]?.frozen && "once, and not in each run"],
    ...timeFacts(item),
  ]);
}

function describeItem(item) {
  const isSource = item.stage.index === 0;
  const attributes = Object.entries(item.attributes ?? {});
  const tied = tiedQuantizers(item).filter((node) => node.op === "QuantizeLinear" && node !== item);
  const elsewhere =
    item.kind === "node" && (isSource ? plannedFor(item) : counterparts(item, stageAt(0)));
  const problems = [item, ...(item.subgraphs ?? [])].map(({ problem }) => problem).filter(Boolean);
  return [
    html(
      "button",
      { class: "close", title: "Back to the stage (Esc)", click: () => select(undefined) },
      "×",
    ),
    html("h3", {}, item.op),
    html("p", { class: "name muted" }, item.name),
    problems.map((problem) => html("p", { class: "callout problem" }, problem)),
    item.note && html("p", { class: "callout" }, item.note),
    itemFacts(item),
    section(
      "Attributes",
      facts(attributes.map(([name, value]) => [name, html("code", {}, attributeText(value))])),
    ),
    section(
      "Quantization",
      abridged(
        quantizersOf(item),
        (node) => [node !== item && itemLink(node), quantizerFacts(node)],
        3,
      ),
    ),
    section("Scale tied to", abridged(tied, itemLink)),
    section(
      "Inputs",
      abridged(
        item.inputs.filter(Boolean),
        (tensor) => tensorFacts(tensor, tensor.producer ? [tensor.producer] : []),
        12,
      ),
    ),
    section(
      "Outputs",
      abridged(item.outputs, (tensor) => tensorFacts(tensor, [...new Set(tensor.readers)])),
    ),
    elsewhere &&
      section(isSource ? "In the plan" : "Does the work of", abridged(elsewhere, itemLink)),
  ];
}

// ---- A stage ----

function changeSection(title, nodes) {
  const drawnFirst = [...nodes].sort((a, b) => !a.box - !b.box);
  const tally = [...indexBy(nodes, (node) => [node.op])].sort((a, b) => b[1].length - a[1].length);
  return (
    nodes.length > 0 &&
    section(
      `${title}: ${nodes.length}`,
      html("p", {}, tally.map(([op, same]) => `${same.length} ${op}`).join(", ")),
      abridged(drawnFirst, itemLink, 3),
    )
  );
}

function describeChanges(stage) {
  const { added, changed, removed } = changesAt(stage.index);
  const isIdle =
    stage.index > 0 && !stage.buffers && added.length + changed.length + removed.length === 0;
  return [
    isIdle && html("p", { class: "muted" }, "It changed no node of this model."),
    changeSection("Added", added),
    changeSection("Changed", changed),
    changeSection("Removed", removed),
  ];
}

function deviceText(device, placement) {
  const share = percentText(
    device.flops,
    sumOf(placement.devices, ({ flops }) => flops),
  );
  if (device.arena_bytes === undefined) return `${share} of the work`;
  const memory = `weights ${sizeText(device.weight_bytes)}, arena ${sizeText(device.arena_bytes)}`;
  return [html("div", {}, `${share} of the work`), html("div", { class: "muted" }, memory)];
}

function describePlacement(stage) {
  const { placement } = stage;
  const moves = stage.nodes
    .filter((node) => isMove(node) && node.box)
    .sort((a, b) => b.bytes - a.bytes);
  const explain = (node) =>
    html(
      "button",
      { class: "reason", click: () => goTo(node) },
      html("b", {}, `${node.op}, ${trafficText(node)}: `),
      node.note,
    );
  return [
    section(
      "Devices",
      facts([
        ...placement.devices.map((device) => [device.name, deviceText(device, placement)]),
        [
          "divided",
          placement.divided !== undefined && `${percentText(placement.divided, 1)} of the work`,
        ],
      ]),
      placement.notes.map((note) => html("p", { class: "callout" }, note)),
    ),
    section(
      "Why tensors are gathered",
      abridged(
        moves.filter((node) => node.note),
        explain,
        4,
      ),
    ),
    section(
      "Moves",
      abridged(moves, (node) => itemLink(node, trafficText(node)), 4),
    ),
  ];
}

/** The command's summary has a label in its first columns, and wraps after a comma. */
function summaryRows() {
  const rows = [];
  for (const line of data.summary
    .replace(/([,;:])\n +/g, "$1 ")
    .trimEnd()
    .split("\n")) {
    const [, label, text] = line.match(/^(\S.*?)? {2,}(.*)$/s) ?? [line, line, ""];
    if (label) rows.push([label, []]);
    const breakable = text.split(/(?<=,)(?=\D)/).map((part) => [part, html("wbr")]);
    rows.at(-1)[1].push(html("div", {}, breakable));
  }
  return rows;
}

function describeStage(stage) {
  const hidden = stage.nodes.filter((node) => !node.box).length;
  const timed =
    stage === profile()?.plan
      ? stage.nodes.filter((node) => !node.subgraphs && timeOf(node) > 0)
      : [];
  const slowest = timed.sort((a, b) => timeOf(b) - timeOf(a));
  return [
    html("h3", {}, stage.name),
    html("p", {}, STAGE_PURPOSES[stage.name]),
    html(
      "p",
      { class: "muted" },
      `${stage.nodes.length} nodes`,
      hidden > 0 && `, of which ${hidden} only make constants or weights and are not drawn`,
    ),
    model.problem &&
      html("p", { class: "callout problem" }, `weft cannot run this model: ${model.problem}`),
    section(
      "Cannot be lowered",
      abridged(
        stage.nodes.filter((node) => node.problem),
        itemLink,
      ),
    ),
    describeChanges(stage),
    section(
      "Slowest nodes",
      abridged(slowest, (node) => itemLink(node, timeText(timeOf(node))), 5),
    ),
    stage.placement && describePlacement(stage),
    section("Model", facts(summaryRows())),
    section("Metadata", facts(Object.entries(model.metadata))),
  ];
}
