// What each stage is for, and what it has changed.

const STAGE_PURPOSES = {
  load: "The ONNX graph as it was read.",
  lower: "Turns each ONNX node into core operators. Shape arithmetic folds away.",
  simplify: "Folds constants, and drops repeated work, identities and dead code.",
  recognize: "Finds activations, normalizations and attention that were spelt out.",
  differentiate: "In training, appends the backward pass.",
  layout: "Cancels transposes, which leaves convolutional networks channels-last.",
  integers: "Multiplies bytes where both operands are dequantized, and keeps movement in bytes.",
  fold: "Moves batch norm and zero padding into convolutions and matrix products.",
  precision: "Gives contractions, and the tensors between them, 16-bit types or TF32.",
  place: "Divides the work among the devices, and inserts the nodes that move data.",
  fuse: "Puts bias, residual, activation and quantization into layers; joins elementwise chains.",
  assign: "Puts pieces of the batch, or stages of a pipeline, on the devices.",
  buckets: "In training, joins the small gradients that travel between devices.",
  pack: "Arranges weights for the kernels.",
  recompute: "In training under a memory limit, repeats forward nodes in the backward pass.",
  plan: "Chooses kernels and streams, and lays out memory.",
};

/** What a pass may change of a node. With one device, merely landing on it does not count. */
function traitsOf(node) {
  return {
    attributes: JSON.stringify(node.attributes),
    type: node.outputs.map(typeText).join(),
    inputs: node.inputs.filter(Boolean).length,
    "ONNX nodes": JSON.stringify(node.origins),
    precision: node.precision,
    device: devices.length > 1 ? node.device : undefined,
  };
}

const identityOf = (node) => `${node.op} ${node.name}`;
const signatureOf = (node) => node.op + JSON.stringify(traitsOf(node));

/** A node is changed, rather than new, if its operator did work for the same ONNX node before. */
function compareStages(before, after) {
  const unmatched = indexBy(before.nodes, (node) => [signatureOf(node)]);
  const different = after.nodes.filter((node) => !unmatched.get(signatureOf(node))?.pop());
  const gone = [...unmatched.values()].flat();
  const earlier = indexBy(gone, (node) => [identityOf(node)]);
  const surviving = new Set(different.map(identityOf));
  const changed = different.filter((node) => earlier.has(identityOf(node)));
  return {
    added: different.filter((node) => !earlier.has(identityOf(node))),
    changed,
    removed: gone.filter((node) => !surviving.has(identityOf(node))),
    earlier: new Map(changed.map((node) => [node, earlier.get(identityOf(node))[0]])),
  };
}

/** Lowering replaces every node, so only those that leave no trace count as removed. */
function compareVocabularies(source, core) {
  const removed = source.nodes.filter((node) => !core.byOrigin.has(node.name));
  return { added: core.nodes, changed: [], removed, earlier: new Map() };
}

/** {added, changed, removed}, of which the last are the previous stage's nodes. */
const changesAt = remembering((index) => {
  let changes = { added: [], changed: [], removed: [], earlier: new Map() };
  if (index > 0 && data.stages[index].nodes !== "same") {
    changes = (index === 1 ? compareVocabularies : compareStages)(
      stageAt(index - 1),
      stageAt(index),
    );
  }
  return { ...changes, isAdded: new Set(changes.added) };
});

/** "new", "changed" or undefined. */
function changeOf(item) {
  const changes = changesAt(item.stage.index);
  if (changes.isAdded.has(item)) return "new";
  return changes.earlier.has(item) ? "changed" : undefined;
}

/** The names of what differs in a changed node. */
function changedTraits(node) {
  const before = traitsOf(changesAt(node.stage.index).earlier.get(node));
  return Object.entries(traitsOf(node))
    .filter(([name, value]) => value !== before[name])
    .map(([name]) => name);
}
