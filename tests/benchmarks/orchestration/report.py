"""The figures, as plain tables."""

import attrs


def table(heading, rows):
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    lines = [heading, ["-" * width for width in widths], *rows]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _shares(amounts, scale):
    parts = ", ".join(f"{name} {amount * scale:.2f}" for name, amount in sorted(amounts.items()))
    return f"{sum(amounts.values()) * scale:.2f} = {parts}"


@attrs.frozen(kw_only=True)
class Report:
    _timings: list = attrs.Factory(list)
    _profiles: list = attrs.Factory(list)
    _cpu: list = attrs.Factory(list)
    _calls: list = attrs.Factory(list)
    _targets: list = attrs.Factory(list)
    versions: dict = attrs.Factory(dict)

    def timing(self, workload, system, series):
        seconds = [sample.seconds for sample in series.samples]
        spread, cpu = f"{min(seconds):.3f} to {max(seconds):.3f}", series.per_step("cpu")
        figures = [f"{series.seconds:.3f}", spread, str(len(seconds)), f"{series.rate:,.0f}"]
        self._timings.append([workload, system, *figures, _shares(cpu, series.samples[0].steps)])
        self._cpu.append([workload, system, _shares(cpu, 1000)])
        if calls := series.per_step("calls"):
            self._calls.append([workload, system, _shares(calls, 1)])

    def rates(self, what, ours, theirs, at_least):
        ratio = ours.rate / theirs.rate
        text = f"{ratio:.3g}x ({ours.rate:,.0f} steps/s against {theirs.rate:,.0f})"
        if at_least is None:
            self.figure(what, text)
        else:
            self._target(what, f"at least {at_least:g}x", text, ratio >= at_least)

    def at_least(self, what, figure, target, unit):
        self._target(what, f"at least {target:,}{unit}", f"{figure:,.0f}{unit}", figure >= target)

    def profile(self, heading, rows):
        self._profiles.append((heading, rows))

    def at_most(self, what, figure, target, unit, detail=""):
        text = f"{figure:.3g}{unit}" + (f" ({detail})" if detail else "")
        self._target(what, f"at most {target:g}{unit}", text, figure <= target)

    def figure(self, what, text):
        self._targets.append([what, "none", text, ""])

    def _target(self, what, target, text, met):
        self._targets.append([what, target, text, "met" if met else "MISSED"])

    def __str__(self):
        timings = ["Workload", "System", "Median s", "Range", "Runs", "Steps/s", "CPU s a run"]
        tables = [
            *self._profiles,
            (timings, self._timings),
            (["Workload", "System", "CPU ms a step"], self._cpu),
            (["Workload", "System", "SQS calls a step"], self._calls),
            (["Measure", "Target", "Figure", "Result"], self._targets),
            (["Measured with", ""], list(self.versions.items())),
        ]
        return "\n\n".join(table(heading, rows) for heading, rows in tables if rows)
