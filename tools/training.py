"""Measure weft's training of ResNet-18, with batch norm in training mode, beside PyTorch's.

agreement  the first step's gradients, and the loss over 20 steps
speed      a step at batch 8 on two threads, beside PyTorch with channels last
scaling    two one-thread devices, beside two independent one-thread processes with half the batch
memory     ResNet-152 in a third of the memory for its activations, beside a run without a limit

Times are taken in turns, as in benchmark.py.
"""

import argparse
import copy
import itertools
import json
import re
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import benchmark
import engines
import numpy as np
import onnx
import torch
import torchvision
import zoo

BATCH, CLASSES, THREADS = 8, 1000, 2
RATE, STEPS = 1e-4, 20
WARM_UP_STEPS, TIMED_STEPS = 2, 5
# One step at this rate is so much larger than the weights that it gives the gradient back in full.
PROBING_RATE = 1024


@dataclass(frozen=True)
class Job:
    weft: Path
    folder: Path
    network: torch.nn.Module
    images: torch.Tensor
    labels: torch.Tensor
    rounds: int
    name: str = "resnet18"

    @property
    def model(self) -> Path:
        return self.folder / f"{self.name}.onnx"


def write_model(job: Job) -> None:
    """Batch norm is kept apart from the convolutions, and the parameters keep their names."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the TorchScript exporter
        torch.onnx.export(
            copy.deepcopy(job.network),
            (job.images,),
            job.model,
            input_names=["images"],
            output_names=["scores"],
            dynamic_axes={"images": {0: "batch"}, "scores": {0: "batch"}},
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
            opset_version=17,
            dynamo=False,
        )


def weft_losses(
    job: Job, output: Path, steps: int, *options: str | int, batch: int = BATCH, rate: float = RATE
) -> Iterator[float]:
    """Each step's loss, as soon as the step has ended. The messages stay beside the output."""
    data = output.with_suffix(".npz")
    np.savez(data, images=job.images[:batch].numpy(), labels=job.labels[:batch].numpy())
    words = [job.weft, "train", job.model, "--data", data, "-o", output, "--log", "-", *options]
    words += ["--loss", "cross-entropy:labels", "--optimizer", "sgd", "--lr", str(rate)]
    words += ["--steps", steps, "--batch", batch, "--no-shuffle"]
    command = [str(word) for word in words]
    with output.with_suffix(".txt").open("w+") as errors:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process:
            for line in process.stdout or ():
                yield float(json.loads(line)["loss"])
        if process.returncode != 0:
            errors.seek(0)
            raise engines.WeftError(f"weft train: status {process.returncode}: {errors.read()}")


def torch_losses(job: Job, network: torch.nn.Module, steps: int) -> Iterator[float]:
    """Trains the network in place, in the type of its weights."""
    optimizer = torch.optim.SGD(network.parameters(), lr=RATE)
    dtype = next(network.parameters()).dtype
    images = job.images.to(dtype, memory_format=torch.channels_last)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(network(images), job.labels)
        torch.autograd.backward(loss)
        optimizer.step()
        yield loss.item()


def fresh_network(job: Job, dtype: torch.dtype = torch.float32) -> torch.nn.Module:
    network = copy.deepcopy(job.network).to(dtype)
    for parameter in network.parameters():
        if parameter.dim() == job.images.dim():
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    return network


def milliseconds_per_step(losses: Iterator[float]) -> float:
    ends = [time.perf_counter() for _ in losses][WARM_UP_STEPS - 1 :]
    return 1000 * statistics.median(end - start for start, end in itertools.pairwise(ends))


def time_weft(job: Job, name: str, devices: str, threads: int, batch: int, steps: int) -> float:
    output, placement = job.folder / f"{name}.onnx", ("--devices", devices, "--threads", threads)
    losses = weft_losses(job, output, WARM_UP_STEPS + steps, *placement, batch=batch)
    return milliseconds_per_step(losses)


def print_times(job: Job, titles: tuple[str, str], comparison: benchmark.Comparison) -> None:
    engines.print_heading(*(f"{title}, ms" for title in titles), "Speed ratio", "Range")
    engines.print_row(*benchmark.measure(comparison, job.rounds, TIMED_STEPS))


def measure_speed(job: Job) -> None:
    def time_torch(steps: int) -> float:
        return milliseconds_per_step(torch_losses(job, fresh_network(job), WARM_UP_STEPS + steps))

    def time_own(steps: int) -> float:
        return time_weft(job, "whole", "cpu", THREADS, BATCH, steps)

    print_times(job, ("weft", "PyTorch"), benchmark.Comparison(time_own, time_torch))


def measure_scaling(job: Job) -> None:
    def time_devices(steps: int) -> float:
        return time_weft(job, "whole", "cpu:0,cpu:1", THREADS, BATCH, steps)

    def time_processes(steps: int) -> float:
        with ThreadPoolExecutor(2) as pool:
            times = [
                pool.submit(time_weft, job, name, "cpu", THREADS // 2, BATCH // 2, steps)
                for name in ("first", "second")
            ]
        return statistics.harmonic_mean([each.result() for each in times])

    comparison = benchmark.Comparison(time_devices, time_processes)
    print_times(job, ("Two devices", "Two processes"), comparison)


def torch_gradients(job: Job, dtype: torch.dtype) -> zoo.Tensors:
    network = fresh_network(job, dtype)
    list(torch_losses(job, network, 1))
    return {name: np.asarray(weight.grad) for name, weight in network.named_parameters()}


def weft_gradients(job: Job, devices: str) -> zoo.Tensors:
    output = job.folder / "stepped.onnx"
    list(weft_losses(job, output, 1, "--devices", devices, rate=PROBING_RATE))
    after = {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(output).graph.initializer}
    return {
        name: (weight.detach().numpy() - after[name]) / PROBING_RATE
        for name, weight in job.network.named_parameters()
    }


def measure_agreement(job: Job) -> None:
    """Gradients are held against float64, with the error of PyTorch's own float32 for scale."""
    exact = torch_gradients(job, torch.float64)
    peer = np.array(list(torch_losses(job, fresh_network(job), STEPS)))

    def gradient_error(found: zoo.Tensors) -> str:
        errors = (np.linalg.norm(found[k] - exact[k]) / np.linalg.norm(exact[k]) for k in exact)
        return f"{max(map(float, errors)):.1e}"

    engines.print_heading("Engine", "Worst gradient's error", "Last loss", "Largest loss error")
    own_error = gradient_error(torch_gradients(job, torch.float32))
    engines.print_row("PyTorch", own_error, f"{peer[-1]:.4f}", "")
    for devices in ("cpu", "cpu:0,cpu:1,cpu:2"):
        losses = list(weft_losses(job, job.folder / "trained.onnx", STEPS, "--devices", devices))
        cells = f"{losses[-1]:.4f}", f"{np.abs(losses / peer - 1).max():.1e}"
        engines.print_row(f"weft, {devices}", gradient_error(weft_gradients(job, devices)), *cells)


def memory_of(output: Path) -> tuple[float, float]:
    """The peak and the activations, in MiB, of the run that wrote the output."""
    messages = output.with_suffix(".txt").read_text()
    peak, activations = re.findall(r"was (\S+) MiB; activations \D* (\S+) MiB", messages)[0]
    return float(peak), float(activations)


def measure_memory(job: Job) -> None:
    job = replace(job, network=torchvision.models.resnet152(num_classes=CLASSES), name="resnet152")
    write_model(job)
    free, limited = job.folder / "free.onnx", job.folder / "limited.onnx"

    def time_run(output: Path, steps: int, *options: str) -> float:
        placement = "--devices", "cpu", "--threads", str(THREADS)
        losses = weft_losses(job, output, WARM_UP_STEPS + steps, *placement, *options)
        return milliseconds_per_step(losses)

    time_run(free, 1)
    peak, activations = memory_of(free)
    limit = f"{peak - activations * 2 / 3:.2f}M"
    comparison = benchmark.Comparison(
        lambda steps: time_run(limited, steps, "--memory-limit", limit),
        lambda steps: time_run(free, steps),
    )
    print_times(job, (f"Within {limit}", "Without a limit"), comparison)
    same = "the same bytes" if free.read_bytes() == limited.read_bytes() else "DIFFERENT"
    print(f"\nActivations: {memory_of(limited)[1]:.0f} MiB beside {activations:.0f} MiB.")
    print(f"The trained models are {same}.")


MEASUREMENTS = {
    "agreement": measure_agreement,
    "speed": measure_speed,
    "scaling": measure_scaling,
    "memory": measure_memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="+", choices=MEASUREMENTS)
    parser.add_argument("--rounds", type=zoo.positive, default=7)
    parser.add_argument("--weft", type=engines.program, default=str(engines.DEFAULT_WEFT))
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    images = torch.randn(BATCH, 3, zoo.IMAGENET_SIDE, zoo.IMAGENET_SIDE)
    labels = torch.randint(CLASSES, (BATCH,))
    network = torchvision.models.resnet18(num_classes=CLASSES)
    with tempfile.TemporaryDirectory() as folder:
        job = Job(options.weft, Path(folder), network, images, labels, options.rounds)
        write_model(job)
        for name in options.names:
            MEASUREMENTS[name](job)


if __name__ == "__main__":
    try:
        main()
    except engines.WeftError as failure:
        raise SystemExit(failure) from None
