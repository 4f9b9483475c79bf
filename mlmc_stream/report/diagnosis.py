"""What to say about a diagnosis, whatever the medium."""

import math

from mlmc_stream.core.diagnosis import Diagnosis
from mlmc_stream.report.presentation import Section
from mlmc_stream.report.sections import level_section, number, summary

_REGIMES = {
    "beta > gamma": "β > γ: the cost grows as ε^-2, and is spent mostly on the coarsest levels.",
    "beta = gamma": "β ≈ γ: the cost grows as ε^-2 (log ε)², and is spread over the levels.",
    "beta < gamma": "β < γ: the cost grows as ε^-(2 + (γ − β)/α), mostly on the finest levels.",
    "exact": "Every correction is zero at this x, so level 0 is all that is needed.",
    "single level": "The model has one level, so this is plain Monte Carlo.",
    "unknown": "Too few levels stand clear of their noise to fit β.",
}


def diagnosis_sections(diagnosis: Diagnosis) -> list[Section]:
    findings = [
        Section(f"Finding: {finding.code}", notes=[finding.message, f"Remedy: {finding.remedy}"])
        for finding in diagnosis.findings
    ]
    figures = _rates(diagnosis), _prediction(diagnosis), level_section(diagnosis.levels)
    return [summary(diagnosis, []), *findings, *figures]


def _rates(diagnosis: Diagnosis) -> Section:
    rates = {"value": (diagnosis.alpha, diagnosis.beta, diagnosis.gamma)}
    if diagnosis.gradient_levels:
        rates["gradient"] = diagnosis.gradient_alpha, diagnosis.gradient_beta, diagnosis.gamma
    rows = [
        (name, *("-" if math.isnan(rate) else f"{rate:z.2f}" for rate in row))
        for name, row in rates.items()
        if len(diagnosis.levels) > 1
    ]
    header = ["", "α (mean)", "β (variance)", "γ (cost)"] if rows else []
    return Section("Rates, log₂ per level", rows, header, [_REGIMES[diagnosis.regime]])


def _prediction(diagnosis: Diagnosis) -> Section:
    rows = [
        ("multilevel cost", number(diagnosis.cost, 3)),
        ("plain Monte Carlo cost", number(diagnosis.plain_cost, 3)),
        ("speed-up", number(diagnosis.speedup, 3)),
        ("seconds on one CPU", number(diagnosis.seconds, 2)),
    ]
    return Section(f"Predicted for an RMSE of {number(diagnosis.rmse, 3)}", rows)
