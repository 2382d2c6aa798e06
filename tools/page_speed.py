"""Times how long pages of `weft inspect --html` take to open in headless Chromium.

A page is open once its graph is painted and every stage's changes are counted. Fails if one logs
anything. Needs playwright, and Chromium on the PATH.
"""

import argparse
import shutil
import statistics
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

WHEN_OPEN = """async () => {
    while (document.querySelector("#stages[aria-busy]")) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
}"""


def open_once(browser: Browser, file: Path) -> tuple[float, float]:
    """The seconds that pass, and the CPU seconds of the page's main thread."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    logged: list[str] = []
    page.on("console", lambda message: logged.append(message.text))
    page.on("pageerror", lambda error: logged.append(error.message))
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})
    start = time.perf_counter()
    page.goto(file.absolute().as_uri())
    if not logged:
        page.evaluate(WHEN_OPEN)
    seconds = time.perf_counter() - start
    metrics = tools.send("Performance.getMetrics")["metrics"]
    page.close()
    if logged:
        raise SystemExit(f"{file} logs: {logged[0]}")
    return seconds, next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for file in options.pages:
            rounds = [open_once(browser, file) for _ in range(options.rounds)]
            seconds, cpu = map(statistics.median, zip(*rounds, strict=True))
            size = file.stat().st_size / 1e6
            print(f"{file}: {size:.1f} MB, opens in {seconds:.2f} s ({cpu:.2f} s of CPU)")


if __name__ == "__main__":
    main()
