"""Write the Grafana dashboards to dashboards/json: `python -m dashboards.generate`."""

from pathlib import Path
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as kinds

from dashboards.panels import BOARDS, Chart

FOLDER = Path(__file__).parent / "json"
_TAGS = ["mlmc-stream"]
_SOURCE = styles.DataSourceRef(type_val="prometheus", uid="${datasource}")
_JOB_NAMES = "label_values(mlmc_started, run)"


def _panel(number: int, chart: Chart) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI)
    panel = (
        timeseries.Panel()
        .id(number)
        .title(chart.title)
        .description(chart.description)
        .datasource(_SOURCE)
        .unit(chart.unit)
        .span(12)
        .height(8)
        .legend(legend.placement(styles.LegendPlacement.BOTTOM))
        .tooltip(tooltip.sort(styles.SortOrder.DESCENDING))
    )
    if chart.is_logarithmic:
        scale = common.ScaleDistributionConfig().type(styles.ScaleDistribution.LOG).log(10)
        panel.scale_distribution(scale)
    for letter, (label, query) in zip(ascii_uppercase, chart.queries.items(), strict=False):
        target = prometheus.Dataquery().expr(query.replace("{$run}", '{run=~"$run"}'))
        panel.with_target(target.datasource(_SOURCE).legend_format(label).ref_id(letter).range())
    return panel


def render(name: str) -> str:
    title, charts, starts_with_all_jobs = BOARDS[name]
    jobs = (
        dashboard.QueryVariable("run")
        .label("Job")
        .datasource(_SOURCE)
        .query(_JOB_NAMES)
        .definition(_JOB_NAMES)
        .refresh(kinds.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(kinds.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(starts_with_all_jobs)
    )
    others = dashboard.DashboardLink("Dashboards").type(kinds.DashboardLinkType.DASHBOARDS)
    board = (
        dashboard.Dashboard(f"mlmc-stream: {title}")
        .uid(f"mlmc-{name}")
        .tags(_TAGS)
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(kinds.DashboardCursorSync.CROSSHAIR)
        .link(others.tags(_TAGS).include_vars(True).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Source").type("prometheus")
        )
        .with_variable(jobs)
    )
    for number, chart in enumerate(charts, 1):
        board.with_panel(_panel(number, chart))
    return JSONEncoder(sort_keys=True, indent=2, ensure_ascii=False).encode(board.build()) + "\n"


def main() -> None:
    for name in BOARDS:
        (FOLDER / f"{name}.json").write_text(render(name), encoding="utf-8")


if __name__ == "__main__":
    main()
