"""`petgate monitor`: each model in use, against the evidence that it was judged on."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from petgate.errors import Refused
from petgate.evaluation.drift import FEWEST, ScannerRecord, by_scanner
from petgate.evaluation.report import PAGE_START, render
from petgate.evaluation.tables import TextTable, figure
from petgate.evaluation.task import Picture
from petgate.models.apply import Standing
from petgate.models.controls import Controls, Use, UseLog
from petgate.models.lineage import Lineage
from petgate.models.model import TASKS
from petgate.outputs import OutputKind, starts_like, write_text
from petgate.registry.deployment import chosen_version, standing_of
from petgate.registry.history import History, read_history
from petgate.registry.promotion import load_evaluation
from petgate.registry.store import Store
from petgate.registry.versions import Version, find, model_files

PAGE = "monitor.html"
_OUTCOMES = ("served", "unvalidated", "refused")


@dataclass(frozen=True, eq=False)
class Watched:
    standing: Standing
    scanners: Sequence[ScannerRecord]
    simulated: bool  # its evidence

    def count(self, outcome: str) -> int:
        return sum(record.count(outcome) for record in self.scanners)

    @property
    def alarms(self) -> list[str]:
        return [f"{record.name}. {alarm}" for record in self.scanners for alarm in record.alarms]

    @property
    def state(self) -> str:
        judged = any(record.count("served") >= FEWEST for record in self.scanners)
        return "drift" if self.alarms else "no drift" if judged else "too few scans to tell"

    @property
    def summary(self) -> str:
        counts = "Scans served: {}. Served though unlike the evidence: {}. Refused: {}."
        return counts.format(*map(self.count, _OUTCOMES)) + " The evidence is simulated." * self.simulated

    @staticmethod
    def table(record: ScannerRecord) -> TextTable:
        rows = [
            [
                chart.measure.title,
                " to ".join(figure(f(chart.holdout), "#.3g") for f in (np.min, np.max))
                if chart.holdout.size
                else "–",
                str(chart.values.size),
                figure(float(chart.values[-20:].mean()), "#.3g"),
                str(chart.outside),
                "DRIFT" if chart.alarm else "",
            ]
            for chart in record.charts
        ]
        title = f"{record.name}: " + ", ".join(f"{record.count(one)} {one}" for one in _OUTCOMES)
        times = [use.time.astimezone() for use in record.uses]
        title += f", {min(times):%Y-%m-%d} to {max(times):%Y-%m-%d}"
        return TextTable(
            title, ["", "Hold-out's\nrange", "Scans", "Mean of\nlast 20", "Out of\nrange", ""], rows
        )

    def as_json(self) -> dict[str, Any]:
        scanners = [
            {
                "scanner": record.scanner,
                **{one: record.count(one) for one in _OUTCOMES},
                "alarms": record.alarms,
            }
            | {
                "charts": {
                    c.measure.field: {"holdout": [*c.holdout], "values": [*c.values]} for c in record.charts
                }
            }
            for record in self.scanners
        ]
        counts = {one: self.count(one) for one in _OUTCOMES}
        return {"model": self.standing.name, "drift": bool(self.alarms), **counts, "scanners": scanners}


def watch(root: Path, model: str | None, since: datetime | None) -> list[Watched]:
    """The named model, or else each champion. `since` leaves out earlier uses."""
    store, log = Store(root), list(UseLog.of(root).read())
    uses = [use for use in log if since is None or use.time >= since.astimezone()]
    histories = [
        read_history(store, task) for task in ([find(store, model, *TASKS).task] if model else TASKS)
    ]
    # With no champion at all, the first says so.
    chosen = [one for one in histories if model or one.champion or one.alias] or histories
    return [_watched(store, one, chosen_version(store, one, model), uses) for one in chosen]


def _watched(store: Store, history: History, version: Version, uses: Sequence[Use]) -> Watched:
    entries = history.evaluations(version.number, version.sha256)
    verdict = load_evaluation(store, version, entries[0]).verdict if entries else None
    if not (verdict and verdict.controls):
        raise Refused(
            f"no verdict on {version} gives its hold-out's range. Run `petgate evaluate {version.name}`."
        )
    with model_files(store, version) as folder:
        training = _as_served(Lineage.load(folder).controls or (), verdict.controls)
    max_me = verdict.rules.get("thresholds", {}).get("max_abs_me_percent", np.inf)
    own = [use for use in uses if use.model == version.name]
    return Watched(
        standing_of(history, version), by_scanner(own, verdict.controls, training, max_me), verdict.simulated
    )


def _as_served(training: Sequence[Controls], holdout: Sequence[Controls]) -> list[Controls]:
    """Their livers were measured in the reference. The hold-out shows how the model would have read them."""
    share = 1 - np.mean([one.liver_me for one in holdout if one.liver_me is not None] or 0) / 100
    return [one.model_copy(update={"liver_suv": one.liver_suv and one.liver_suv * share}) for one in training]


def write_monitor(models: Sequence[Watched], folder: Path) -> None:
    from petgate.evaluation.figures import draw_control_charts, png, style

    with style():
        drawn = [
            {
                r.scanner: Picture("charts", png(draw_control_charts(r, one.simulated)))
                for r in one.scanners
                if r.charts
            }
            for one in models
        ]
    page = render(PAGE, models=zip(models, drawn, strict=True), simulated=False, now=datetime.now(UTC))
    write_text(
        folder / PAGE,
        page,
        OutputKind("an earlier monitor", partial(starts_like, patterns={PAGE: PAGE_START})),
    )
