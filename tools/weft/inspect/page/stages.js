// The stages' descriptions (docs/inspect.md, packed by page.c) as linked objects.
//
// An *item* is what can be selected: a node, or an input or output. Besides a node's own keys it
// has `key`, `kind`, `stage`, `group`, `origins`, its tensors, and `box` if it is drawn.

const data = JSON.parse(byId("data").textContent);
const model = data.stages[0];
const devices = model.placement?.devices.map((device) => device.name) ?? [];
const [BOX_WIDTH, BOX_HEIGHT] = data.box;

function stageMember(index, key) {
  const value = data.stages[index][key];
  return value === "same" ? stageMember(index - 1, key) : value;
}

function unpackGraph(index) {
  const unpackNode = ([entry, id, inputs, outputs]) => ({
    ...data.shared[entry],
    id,
    inputs,
    outputs,
  });
  return {
    ...data.stages[index],
    nodes: stageMember(index, "nodes").map(unpackNode),
    tensors: stageMember(index, "tensors").map(([entry, id]) => ({ ...data.shared[entry], id })),
  };
}

function addItem(stage, group, fields) {
  const item = { origins: [], inputs: [], outputs: [], ...fields, stage, group };
  for (const tensor of item.inputs) tensor?.readers.push(item);
  for (const tensor of item.outputs) tensor.producer = item;
  stage.items.set(item.key, item);
  return item;
}

/** A subgraph's last arguments are the tensors that its node captures. */
function addArguments(stage, graph, group, prefix, tensors) {
  const owner = group?.owner;
  graph.arguments.forEach((id, position) => {
    const back = graph.arguments.length - position;
    const tensor = tensors.get(id);
    const captured = owner && back <= owner.captures && owner.inputs.at(-back);
    if (captured) {
      tensors.set(id, captured);
      return;
    }
    const key = `${prefix}i${id}`;
    addItem(stage, group, {
      key,
      kind: "input",
      op: "input",
      name: tensor.name,
      note: tensor.note,
      outputs: [tensor],
    });
  });
}

function addGraph(stage, graph, group, prefix) {
  const tensors = new Map(graph.tensors.map((tensor) => [tensor.id, { ...tensor, readers: [] }]));
  addArguments(stage, graph, group, prefix, tensors);
  for (const node of graph.nodes) {
    const item = addItem(stage, group, {
      ...node,
      key: `${prefix}n${node.id}`,
      kind: "node",
      origins: node.origins ?? [node.name],
      inputs: node.inputs.map((id) => tensors.get(id)),
      outputs: node.outputs.map((id) => tensors.get(id)),
    });
    stage.nodes.push(item);
    node.subgraphs?.forEach((subgraph, position) => {
      const inner = { name: subgraph.name, owner: item };
      addGraph(stage, subgraph, inner, `${item.key}.${position}/`);
    });
  }
  return tensors;
}

function addOutputs(stage, graph, tensors) {
  graph.results.forEach((id, position) => {
    const { name } = model.outputs[position % model.outputs.length];
    addItem(stage, null, {
      key: `o${position}`,
      kind: "output",
      op: "output",
      name,
      inputs: [tensors.get(id)],
    });
  });
}

function addLayout(stage, layout) {
  stage.boxes = layout.boxes.map(([key, x = 0, y = 0, band = 0]) => {
    const item = stage.items.get(key);
    item.box = { item, x, y, band };
    return item.box;
  });
  stage.edges = layout.edges.map(([from, to, ...points]) => ({
    from: stage.boxes[from],
    to: stage.boxes[to],
    points,
  }));
  const reach = mostOf(stage.edges, (edge) =>
    mostOf(
      edge.points.filter((_, i) => i % 2 === 0),
      Math.abs,
    ),
  );
  stage.width = 2 * Math.max(reach, mostOf(stage.boxes, (box) => Math.abs(box.x)) + BOX_WIDTH / 2);
  stage.height = mostOf(stage.boxes, (box) => box.y) + BOX_HEIGHT / 2;
}

const stageAt = remembering((index) => {
  const graph = unpackGraph(index);
  const placement = index > 0 ? graph.placement : undefined;
  const stage = {
    index,
    name: graph.stage,
    placement,
    buffers: graph.buffers,
    items: new Map(),
    nodes: [],
  };
  addOutputs(stage, graph, addGraph(stage, graph, null, ""));
  addLayout(stage, stageMember(index, "layout"));
  stage.byOrigin = indexBy(stage.nodes, (node) => node.origins);
  return stage;
});

const lastStage = () => stageAt(data.stages.length - 1);

/** Scatter, Route, Gather, AllGather, AllReduce or Transfer. */
const isMove = (item) => item.bytes !== undefined;

/** The functions of a map, else the operator. */
function titleOf(item) {
  const program = item.stage.index > 0 && item.op === "map" && item.attributes.do;
  if (!program) return item.op;
  // Either one function, as "cast.f32", or a program such as "{$1=constant.f32(2) $2=mul($0,$1)}".
  const functions = [...program.matchAll(/(?:^|=)(\w+)/g)].map(([, name]) => name);
  return functions.filter((name) => name !== "constant").join(" ") || item.op;
}

/** A stage's nodes that do some of the same ONNX nodes' work, if possible on the item's device. */
function counterparts(item, stage) {
  if (item.stage === stage) return [item];
  if (item.kind !== "node") {
    return [...stage.items.values()].filter(
      ({ kind, name }) => kind === item.kind && name === item.name,
    );
  }
  const all = [...new Set(item.origins.flatMap((name) => stage.byOrigin.get(name) ?? []))];
  const alike = all.filter((node) => isMove(node) === isMove(item));
  const near = alike.filter((node) => node.device === item.device);
  return near.length > 0 ? near : alike;
}

/** The item's box or, for a node that only prepares weights, that of a node which reads them. */
function nearestBox(item) {
  const seen = new Set([item]);
  for (const next of seen) {
    if (next.box) return next.box;
    for (const tensor of next.outputs) tensor.readers.forEach((reader) => seen.add(reader));
  }
  return undefined;
}

/** The model's Q/DQ nodes whose work the item does. */
function quantizersOf(item) {
  if (item.stage.index === 0) return item.quantizer ? [item] : [];
  return isMove(item) ? [] : counterparts(item, stageAt(0)).filter((node) => node.quantizer);
}

/** Ties are numbered within each graph. */
const tieKey = (node) => node.quantizer?.tie && node.key.replace(/n\d+$/, "") + node.quantizer.tie;

const ties = remembering(() => indexBy(stageAt(0).nodes.filter(tieKey), (node) => [tieKey(node)]));

/** The model's Q/DQ nodes that are tied to one of the item's. */
function tiedQuantizers(item) {
  return [...new Set(quantizersOf(item).flatMap((node) => ties().get(tieKey(node)) ?? []))];
}
