"""Times weft and PyTorch on one model in one process, and checks that they compute the same."""

import argparse
import contextlib
import json
import math
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx
import torch
import torch._dynamo
import torch._inductor.config
from libweft import Session
from loading import load_weft
from models import SPREAD
from twin import build_twin

Run = Callable[[], Sequence[torch.Tensor]]

ROUNDS, ROUND_SECONDS, FEWEST_RUNS = 8, 0.25, 5
# Both sides record their CUDA graphs in the second run, and replay them from the third.
WARM_UP_RUNS = 3
# Against PyTorch in true float32: 20 roundings of float16.
TOLERANCE = 20 * 2**-11


def wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.current_stream().synchronize()


def median_milliseconds(run: Run, fewest_runs: int, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < fewest_runs or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        wait_for_gpu()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def time_rounds(sides: dict[str, Run], rehearse: bool) -> dict[str, list[float]]:
    rounds, *length = (1, 1, 0) if rehearse else (ROUNDS, FEWEST_RUNS, ROUND_SECONDS)
    times: dict[str, list[float]] = {name: [] for name in sides}
    turns = list(sides.items())
    for _ in range(rounds):
        for name, run in turns:
            times[name].append(median_milliseconds(run, *length))
        turns.reverse()
    return times


def relative_error(found: Sequence[torch.Tensor], exact: Sequence[torch.Tensor]) -> float:
    pairs = zip(found, exact, strict=True)
    errors = [float((a.to(b.device) - b).norm() / b.norm()) for a, b in pairs]
    return max(error if math.isfinite(error) else math.inf for error in errors)


class Contest:
    def __init__(
        self, options: argparse.Namespace, device: str, stack: contextlib.ExitStack
    ) -> None:
        self.options, self.device, self.stack = options, device, stack
        self.model = onnx.load(options.model)
        torch.manual_seed(0)
        shape = options.batch, 3, options.side, options.side
        self.images = SPREAD * torch.randn(shape, device=device)
        self.host_images = self.images.cpu()
        self.exact = build_twin(self.model, torch.float32, device)

    def weft(self) -> dict[str, Run]:
        settings = {"devices": "cuda:0", "precision": "fp16", "tune": str(int(self.options.tune))}
        library = load_weft(self.options.library, apart=self.options.rehearse)
        session = Session(library, self.options.model, settings)
        self.stack.callback(session.close)
        (source,), results = self.model.graph.input, self.model.graph.output

        def bind(images: torch.Tensor) -> Run:
            outputs = {}
            for port in results:
                dims = [dim.dim_value for dim in port.type.tensor_type.shape.dim[1:]]
                outputs[port.name] = images.new_full((len(images), *dims), math.nan)
            return session.bind({source.name: images}, outputs)

        return {"weft": bind(self.images), "weft host to host": bind(self.host_images)}

    def pytorch(self) -> dict[str, Run]:
        eager = build_twin(self.model, torch.float16, self.device)
        how = (
            {"backend": "aot_eager"}
            if self.options.rehearse
            else {"mode": self.options.compile_mode}
        )
        compiled = torch.compile(eager, fullgraph=True, dynamic=False, **how)
        # Spares the CUDA graph a copy of the input.
        torch._dynamo.mark_static_address(self.images)

        def run_compiled() -> Sequence[torch.Tensor]:
            torch.compiler.cudagraph_mark_step_begin()
            return compiled(self.images)

        return {"compiled": run_compiled, "eager": lambda: eager(self.images)}

    def errors(self, sides: dict[str, Run]) -> dict[str, float]:
        """With new pictures, so that no result of an earlier run can pass."""
        self.host_images.copy_(self.images.normal_(0, SPREAD))
        exact = self.exact(self.images)
        errors = {name: relative_error(run(), exact) for name, run in sides.items()}
        if max(errors.values()) > TOLERANCE:
            raise SystemExit(f"relative errors above {TOLERANCE:.2g}: {errors}")
        return errors

    def measure(self) -> dict:
        sides = self.weft() | self.pytorch()
        for run in sides.values():
            median_milliseconds(run, 1 if self.options.rehearse else WARM_UP_RUNS, 0)
        if torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]:
            raise SystemExit("PyTorch did not use CUDA graphs, so the comparison would be unfair")
        rounds = time_rounds(sides, self.options.rehearse)
        return {"rounds_ms": rounds, "relative_errors": self.errors(sides)}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("batch", type=int)
    parser.add_argument("side", type=int)
    parser.add_argument("--compile-mode", required=True)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--rehearse", action="store_true", help="keep PyTorch on the CPU")
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--prepare", choices=("weft", "compiled"), help="only fill its caches")
    task.add_argument("--output", type=Path)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    if not options.rehearse and not torch.cuda.is_available():
        raise SystemExit(f"PyTorch {torch.__version__} sees no GPU")
    torch.backends.cudnn.benchmark = not options.prepare
    torch.backends.cudnn.allow_tf32 = False
    # A choice that was timed while other processes were preparing must not be kept.
    torch._inductor.config.autotune_local_cache = False
    with contextlib.ExitStack() as stack, torch.no_grad():
        if not options.rehearse:
            stack.enter_context(torch.cuda.stream(torch.cuda.Stream()))
        contest = Contest(options, "cpu" if options.rehearse else "cuda:0", stack)
        if options.prepare:
            (contest.weft() if options.prepare == "weft" else contest.pytorch())[options.prepare]()
        else:
            options.output.write_text(json.dumps(contest.measure()))


if __name__ == "__main__":
    main()
