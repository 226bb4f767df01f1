"""The model card: what a version is, what it learned from and how it did, in Markdown for MLflow's UI."""

import re
from collections.abc import Iterator

from mlflow.entities import RunData

from petgate.evaluation.comparison import PRETRAINED
from petgate.evaluation.report import figure
from petgate.evaluation.verdict import Verdict

#: MLflow holds a description to 5,000 characters.
_OBJECTIONS_SHOWN = 6


def says_pretrained(run: RunData) -> bool:
    """The param is true, false, or the name of a file of weights."""
    return run.params.get("pretrained", "False") != "False"


def model_card(task: str, run: RunData, verdict: Verdict | None) -> str:
    """The verdict comes first, since MLflow's lists show a description's start."""
    return "\n\n".join([*_verdict(verdict), _facts(task, run, verdict), *_evidence(verdict)])


def _verdict(verdict: Verdict | None) -> Iterator[str]:
    if verdict is None:
        yield "**Not evaluated.** It cannot be promoted until it has passed the gate."
        return
    under = f"under the policy {verdict.policy}" + ", on simulated data" * verdict.simulated
    yield f"**{verdict.verdict.upper()}** {_text(under)}. {_text(verdict.reason)}"


def _facts(task: str, run: RunData, verdict: Verdict | None) -> str:
    facts = {"Model": f"{task}, from the recipe {run.tags.get('recipe')}"}
    if says_pretrained(run):
        facts["Head start"] = PRETRAINED
    facts["Trained on"] = f"{run.tags.get('training_data')} scans"
    if verdict:
        kind = "simulated" if verdict.simulated else "real"
        size = f"{verdict.scans} {kind} scans of {verdict.patients} patients"
        facts["Tested on"] = f"{size} (hold-out {verdict.hashes.holdout[:8]})"
        if headline := verdict.headline():
            facts["Scores"] = "; ".join(_score(name, value) for name, value in headline.items())
        if verdict.domain and verdict.domain.tracers:
            facts["Tracers tested"] = ", ".join(verdict.domain.tracers)[:200]
    facts["Use"] = "research, not clinical" + "; no evidence on patients" * (not verdict or verdict.simulated)
    facts["Files"] = (
        f"SHA-256 {run.tags.get('sha256', '')[:12]}, made by petgate {run.tags.get('code_version')}"
    )
    return "\n".join(f"- **{name}:** {_text(fact)}" for name, fact in facts.items())


def _evidence(verdict: Verdict | None) -> Iterator[str]:
    if verdict is None:
        return
    if objections := verdict.objections:
        yield f"Checks not met: {len(objections)}" + ", among them:" * (len(objections) > _OBJECTIONS_SHOWN)
        yield "\n".join(f"- {_text(str(check))}" for check in objections[:_OBJECTIONS_SHOWN])
    yield "The whole evaluation is `report.html`, among the run's artifacts."
    yield "Promote with `petgate promote`, which asks the gate; not with this page's button or aliases."


def _score(name: str, value: float) -> str:
    spoken = " ".join(word.upper() if word in ("me", "nmse", "psnr") else word for word in name.split("_"))
    return f"{spoken} {figure(value, '.1f')}{' dB' if 'psnr' in name else '%'}"


def _text(text: str) -> str:
    """Names of policies, recipes and tracers are the user's, and must not turn into markup."""
    return re.sub(r"[][<>&*`|~\\!#\n]|\b_|_\b", lambda found: f"&#{ord(found[0])};", text)
